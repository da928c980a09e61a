#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "longhaul/base/stopwatch.hpp"
#include "longhaul/comm/group.hpp"

namespace longhaul::comm {

// A point in a stream of device work.
class Event {
 public:
  virtual ~Event() = default;             // on any thread
  virtual bool reached() const = 0;       // on any thread
  virtual void hold_compute() const = 0;  // the compute stream waits for it; the host does not
};

// The collectives that a device has yet to finish. After a fault one may never finish, so they are polled.
// A host that runs ahead of a stuck device blocks in a kernel launch and never gets to synchronize(), so a thread polls
// too, and ends the process if a problem lasts.
class Ledger {
 public:
  struct Entry {
    std::string operation;
    std::unique_ptr<Event> end;
    std::function<std::string()> fault;  // empty while all is well; called on any thread
    std::vector<Tensor> tensors;
  };

  explicit Ledger(double timeout_s);

  // The allocator knows only the compute stream, so the tensors live until that has waited, or the work is done.
  Pending add(Entry entry);

  // The host waits for the device and for every entry. Throws on a fault, or if none finishes within the timeout.
  void synchronize(const kernels::Device& device);

 private:
  struct Finding {
    std::shared_ptr<const Entry> oldest;
    std::string problem;
  };

  Finding inspect();
  void patrol(const std::stop_token& stop);

  double timeout_s_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> unfinished_;
  Stopwatch since_inspection_;
  double stalled_s_ = 0;
  std::jthread patrol_;
};

}  // namespace longhaul::comm
