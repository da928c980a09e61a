#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "longhaul/io/hub_cache.hpp"

namespace longhaul::io {

// The hub gave no usable answer, which says nothing about the model.
class HubUnreachable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// HTTP requests about one model or dataset, to HF_ENDPOINT and with the user's token.
class HubClient {
 public:
  using Headers = std::map<std::string, std::string>;  // by lower-case name
  using Sink = std::function<void(int64_t offset, std::string_view bytes)>;

  HubClient(HubKind kind, std::string id);

  std::string page() const { return (kind_ == HubKind::dataset ? "/datasets/" : "/") + id_; }

  // Streams the body of `path` from byte `from`, through redirects, and resuming after a broken connection. A server
  // that cannot resume makes the offsets start again at 0.
  Headers get(const std::string& path, int64_t from, const Sink& sink);

  [[noreturn]] void refuse_gated() const;

 private:
  struct Transfer;

  void send(const std::string& url, Transfer& transfer);
  void follow(std::string url, Transfer& transfer);
  void refuse_if_denied(const Transfer& transfer) const;

  HubKind kind_;
  std::string id_, endpoint_, origin_, token_;
  bool has_answered_ = false;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace longhaul::io
