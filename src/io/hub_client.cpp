#include "io/hub_client.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"

#include "io/environment.hpp"

namespace longhaul::io {
namespace {

constexpr long connect_seconds = 5, default_stall_seconds = 20;
constexpr int max_redirects = 10;
constexpr int max_failures = 5;  // in a row, with no new byte between them
constexpr double first_pause_seconds = 0.25;
constexpr double max_pause_seconds = 900;  // the hub counts requests in windows of five minutes

// Scheme, host and port.
std::string origin_of(const std::string& url) { return url.substr(0, url.find_first_of("/?", url.find("//") + 2)); }

std::string read_endpoint() {
  std::string endpoint = environment({"HF_ENDPOINT"});
  if (endpoint.empty()) return "https://huggingface.co";
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT must start with https:// or http://, not '", endpoint, "'");
  }
  return endpoint;
}

bool withholds_token() { return is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}); }

std::string read_token() {
  if (withholds_token()) return "";
  std::string token(trimmed(environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
  if (token.empty()) {
    const std::string file = environment({"HF_TOKEN_PATH"});
    std::ifstream(file.empty() ? (hub_home() / "token").string() : file) >> token;
  }
  if (!std::ranges::all_of(token, [](unsigned char letter) { return std::isgraph(letter) != 0; })) {
    refuse("the Hugging Face token (HF_TOKEN, or the token file) holds spaces or control characters");
  }
  return token;
}

long read_stall_seconds() {
  const std::string text = environment({"HF_HUB_DOWNLOAD_TIMEOUT"});
  if (text.empty()) return default_stall_seconds;
  char* end = nullptr;
  const long seconds = std::strtol(text.c_str(), &end, 10);
  if (*end != '\0' || seconds < 1)
    refuse("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, not '", text, "'");
  return std::min(seconds, 30'000L);  // libcurl keeps it in 16 bits
}

// RateLimit lists quotas as `"api";r=0;t=55`: none remains, for 55 seconds. Gives the wait for all that are used up.
double seconds_until_reset(const std::string& header) {
  double longest = 0;
  std::istringstream quotas(header);
  for (std::string quota; std::getline(quotas, quota, ',');) {
    std::erase(quota, ' ');
    const auto parameter = [&](std::string_view name) {
      const size_t at = quota.find(name);
      return at == std::string::npos ? 0 : std::strtod(&quota[at + name.size()], nullptr);
    };
    if (parameter(";r=") == 0) longest = std::max(longest, parameter(";t="));
  }
  return longest > 0 ? longest + 1 : 0;  // the header's seconds are whole
}

std::string token_advice(const char* usual) {
  return withholds_token() ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps your token from being sent" : usual;
}

}  // namespace

// One request, and its answer.
struct HubClient::Transfer {
  CURL* curl = nullptr;
  const Sink& sink;
  int64_t from = 0, received = 0;
  bool at_hub = true;  // rather than at a host that it redirected to
  std::string origin;  // of the latest URL
  CURLcode result = CURLE_OK;
  std::array<char, CURL_ERROR_SIZE> error{};
  Headers headers;
  std::exception_ptr thrown;  // which must not pass through libcurl

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  bool has_content() const { return status() == 200 || status() == 206; }
  bool is_transient() const { return result != CURLE_OK || status() == 408 || status() == 429 || status() >= 500; }
  int64_t position() const { return received == 0 ? from : (status() == 206 ? from : 0) + received; }
  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }

  double asked_pause() const {
    const double retry_after = std::max(0.0, std::strtod(header("retry-after").c_str(), nullptr));
    return status() == 429 ? std::max(retry_after, seconds_until_reset(header("ratelimit"))) : retry_after;
  }

  std::string problem() const {
    if (result == CURLE_OK) return str("HTTP status ", status());
    return error[0] != '\0' ? error.data() : curl_easy_strerror(result);
  }

  static size_t on_header(char* data, size_t /*one*/, size_t size, void* self) {
    const std::string_view line(data, size);
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      const std::string name = lowered(std::string(line.substr(0, colon)));
      static_cast<Transfer*>(self)->headers[name] = trimmed(line.substr(colon + 1));
    }
    return size;
  }

  static size_t on_body(char* data, size_t /*one*/, size_t size, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    if (!transfer.has_content()) return size;
    try {
      transfer.received += static_cast<int64_t>(size);
      transfer.sink(transfer.position() - static_cast<int64_t>(size), {data, size});
    } catch (...) {
      transfer.thrown = std::current_exception();
      return 0;
    }
    return size;
  }
};

HubClient::HubClient(HubKind kind, std::string id)
    : kind_(kind),
      id_(std::move(id)),
      endpoint_(read_endpoint()),
      origin_(origin_of(endpoint_) + '/'),
      token_(read_token()),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (curl == nullptr) fail("cannot start libcurl");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "longhaul");
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, connect_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, read_stall_seconds());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Transfer::on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::on_body);
  std::string bundle = environment({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"});
  // The file that libcurl was built with may be in an environment that an install has outlived.
  for (const char* system :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (std::error_code ignored; bundle.empty() && std::filesystem::exists(system, ignored)) bundle = system;
  }
  if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  const std::string folder = environment({"SSL_CERT_DIR"});
  if (!folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
}

void HubClient::send(const std::string& url, Transfer& transfer) {
  transfer.at_hub = url.starts_with(origin_);
  transfer.origin = origin_of(url);
  transfer.headers.clear();
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  const auto add = [&](const std::string& line) { headers.reset(curl_slist_append(headers.release(), line.c_str())); };
  if (transfer.at_hub && !token_.empty()) add("Authorization: Bearer " + token_);
  if (transfer.from > 0) add(str("Range: bytes=", transfer.from, '-'));

  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer.error.data());
  transfer.result = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, nullptr);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  has_answered_ = has_answered_ || transfer.status() != 0;
}

// Redirects are followed here and not by libcurl, whose older releases pass the token on to another port or scheme.
void HubClient::follow(std::string url, Transfer& transfer) {
  for (int redirects = 0; redirects <= max_redirects; ++redirects) {
    send(url, transfer);
    const char* location = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &location);
    if (transfer.result != CURLE_OK || location == nullptr) return;
    const bool was_plain = url.starts_with("http://");
    url = location;
    if (!url.starts_with("https://") && !(was_plain && url.starts_with("http://"))) {
      fail(endpoint_, " redirects to ", url.substr(0, url.find('?')), ", which is not a secure web address");
    }
  }
  throw HubUnreachable(str(endpoint_, " redirects more than ", max_redirects, " times"));
}

void HubClient::refuse_gated() const {
  refuse(id_, " is gated: accept its terms at ", endpoint_, page(), ", then ",
         token_advice("set HF_TOKEN to a token of that account"));
}

void HubClient::refuse_if_denied(const Transfer& transfer) const {
  const std::string reason = transfer.header("x-error-code");
  if (reason == "GatedRepo") refuse_gated();
  // A 403 that gives no reason comes from a firewall. Without a token the hub answers 401 for an unknown model too.
  if (transfer.status() == 401 || transfer.status() == 404 || (transfer.status() == 403 && !reason.empty())) {
    refuse(endpoint_, " has no ", name_of(kind_), ' ', id_, " that you may read (", transfer.problem(),
           "): check the spelling, and ",
           token_.empty() ? "if it is private, " + token_advice("set HF_TOKEN")
                          : "that your token is valid and has access");
  }
}

HubClient::Headers HubClient::get(const std::string& path, int64_t from, const Sink& sink) {
  int64_t furthest = from;
  for (int failures = 1;; ++failures) {
    Transfer transfer{.curl = curl_.get(), .sink = sink, .from = from};
    follow(endpoint_ + path, transfer);
    if (transfer.result == CURLE_OK && transfer.has_content()) return transfer.headers;
    if (transfer.at_hub) refuse_if_denied(transfer);
    from = transfer.position();
    if (from > furthest) failures = 1;
    furthest = std::max(furthest, from);

    // A hub that has never answered gets one try: on a node without internet access, more would only waste time.
    if (!has_answered_) throw HubUnreachable(str("cannot reach ", endpoint_, ": ", transfer.problem()));
    const auto give_up = [&](const std::string& advice) {
      throw HubUnreachable(str("cannot download ", endpoint_, path, ": ", transfer.problem(), advice));
    };
    if (transfer.status() == 403) {
      give_up(str(". A firewall, a proxy or the server forbids it; ask for access to ", transfer.origin,
                  ", or set HF_ENDPOINT to a mirror"));
    }
    if (!transfer.is_transient()) give_up("");
    if (failures == max_failures) give_up("; the same command resumes");
    const double pause = std::max(first_pause_seconds * (1 << (failures - 1)), transfer.asked_pause());
    if (pause > max_pause_seconds) {
      give_up(str("; the hub asks for a wait of ", format_duration(std::min(pause, 1e9)),
                  ", after which the same command resumes"));
    }
    log::warn(transfer.problem(), "; trying again", pause >= 1 ? " in " + format_duration(pause) : "");
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

}  // namespace longhaul::io
