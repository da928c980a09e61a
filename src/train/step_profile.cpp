#include "train/step_profile.hpp"

#include <nlohmann/json.hpp>
#include <torch/csrc/autograd/profiler_kineto.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"

namespace longhaul::train {
namespace {

namespace profiler = torch::autograd::profiler;
using torch::profiler::impl::ActivityType;

constexpr int kFormatVersion = 1;

struct KernelTime {
  std::string name;
  int64_t calls = 0;
  double seconds = 0;
};

// Longest first. On a CPU calls nest, and the outermost gets the time. On a GPU they overlap, and each gets its own.
std::vector<KernelTime> sum_by_name(const std::vector<profiler::KinetoEvent>& all, at::DeviceType place) {
  std::vector<const profiler::KinetoEvent*> events;
  for (const profiler::KinetoEvent& event : all) {
    if (event.deviceType() == place) events.push_back(&event);
  }
  std::ranges::sort(events, {}, [](const auto* event) { return std::pair(event->startNs(), ~event->durationNs()); });

  std::map<std::string, KernelTime> sums;
  uint64_t busy_until = 0;
  for (const profiler::KinetoEvent* event : events) {
    if (place == at::kCPU && event->startNs() < busy_until) continue;
    busy_until = event->startNs() + event->durationNs();
    KernelTime& sum = sums.try_emplace(event->name(), KernelTime{.name = event->name()}).first->second;
    ++sum.calls;
    sum.seconds += static_cast<double>(event->durationNs()) / 1e9;
  }
  std::vector<KernelTime> times;
  times.reserve(sums.size());
  for (auto& [name, sum] : sums) times.push_back(std::move(sum));
  std::ranges::stable_sort(times, std::greater(), &KernelTime::seconds);
  return times;
}

void warn_on_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    const std::string message = error.what();
    log::warn("LONGHAUL_PROFILE: there is no profile: ", message.substr(0, message.find('\n')));
  }
}

}  // namespace

StepProfile::StepProfile(const kernels::Device& device, bool wanted) : device_(device) {
  const char* file = std::getenv("LONGHAUL_PROFILE");
  if (!wanted || file == nullptr || *file == '\0') return;
  file_ = file;
  device_.synchronize([] {});  // the step before may still be running
  warn_on_failure([&] {
    const torch::profiler::impl::ProfilerConfig config(torch::profiler::impl::ProfilerState::KINETO);
    const std::set activities{device_.place().is_cuda() ? ActivityType::CUDA : ActivityType::CPU};
    profiler::prepareProfiler(config, activities);
    profiler::enableProfiler(config, activities);
    is_running_ = true;
  });
}

StepProfile::~StepProfile() {
  if (is_running_) warn_on_failure([] { profiler::disableProfiler(); });
}

void StepProfile::write(int64_t step) {
  if (!is_running_) return;
  device_.synchronize([] {});
  is_running_ = false;
  warn_on_failure([&] {
    const std::unique_ptr<profiler::ProfilerResult> result = profiler::disableProfiler();
    const std::vector<KernelTime> times = sum_by_name(result->events(), device_.place().type());
    if (times.empty()) fail("LibTorch's profiler saw no kernel; on a GPU it needs CUPTI, and no other profiler");
    nlohmann::ordered_json profile{{"format_version", kFormatVersion}, {"step", step}};
    for (const KernelTime& time : times) {
      profile["kernels"].push_back({{"name", time.name}, {"calls", time.calls}, {"seconds", time.seconds}});
    }
    io::replace_file(file_, profile.dump(1) + '\n');
  });
}

}  // namespace longhaul::train
