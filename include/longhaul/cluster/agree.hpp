#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/cluster/communicator.hpp"

namespace longhaul::cluster {

// A failure or stop that every rank knows of and throws together, so that all can leave in order.
// Any other exception is one rank's alone and must abort the job.
class Agreed : public std::runtime_error {
 public:
  Agreed(ExitCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

// Runs `work`, which must not communicate, and votes. If it threw anywhere, all ranks throw the same Agreed:
// bad_input for an InputError, stopped for Stopped, else failed, naming the rank, the host and the operation.
void agree(const Communicator& ranks, std::string_view operation, const std::function<void()>& work);

// The same for work of unbounded length. It runs on another thread while this one keeps voting, so the watchdog
// stays quiet, and a stop request or failure on any rank makes throw_if_stopping() throw on all.
void agree_patiently(const Communicator& ranks, std::string_view operation, const std::function<void()>& work);

// Long work calls this now and then, from any thread. Throws Stopped.
void throw_if_stopping();

}  // namespace longhaul::cluster
