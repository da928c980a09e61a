#include "longhaul/data/picture_loader.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/base/stopwatch.hpp"

#include "data/pictures/reader.hpp"

namespace longhaul::data {
namespace {

struct Job {
  enum class Stage { waiting, running, done };

  Picture picture;
  uint64_t identity = 0;
  int64_t bytes = 0;
  int64_t uses = 0;  // its places in the order
  Stage stage = Stage::waiting;

  // Once it is done, one of these is set.
  std::shared_ptr<const Patches> patches;
  std::string fault;
  std::exception_ptr failure;
};

using Jobs = std::unordered_map<uint64_t, std::shared_ptr<Job>>;

}  // namespace

PictureDecoder picture_decoder(const RunConfig& config, const ModelFacts& model) {
  return [reader = std::make_shared<const pictures::Reader>(config, model)](const Picture& picture) {
    return reader->load(picture);
  };
}

uint64_t identity_of(const Picture& picture) { return random_bits(picture.stamp, hash64(picture.file)); }

struct PictureLoader::State {
  PictureDecoder decode;
  int64_t patch_bytes = 0, most_bytes = 0;
  int thread_count = 0;

  // Only the caller's thread uses these.
  Jobs planned, earlier;
  std::map<uint64_t, std::string> taken_faults;
  std::exception_ptr failure;
  double waited_seconds = 0;
  std::vector<std::thread> threads;

  std::mutex mutex;
  std::condition_variable may_begin, has_ended;
  std::deque<std::shared_ptr<Job>> order;
  size_t begun = 0;  // of the order, from its front
  int64_t begun_bytes = 0, order_bytes = 0;
  bool is_closed = false;

  // Holds the lock before and after, but not meanwhile.
  void run(Job& job, std::unique_lock<std::mutex>& lock) {
    job.stage = Job::Stage::running;
    job.failure = nullptr;
    lock.unlock();
    try {
      job.patches = std::make_shared<const Patches>(decode(job.picture));
    } catch (const BadRecord& bad) {
      job.fault = str(bad.reason(), ": ", bad.what());
    } catch (...) {
      job.failure = std::current_exception();
    }
    lock.lock();
    job.stage = Job::Stage::done;
    has_ended.notify_all();
  }

  void work() {
    std::unique_lock lock(mutex);
    while (true) {
      may_begin.wait(lock, [&] {
        return is_closed || (begun < order.size() && (begun == 0 || begun_bytes + order[begun]->bytes <= most_bytes));
      });
      if (is_closed) return;
      const std::shared_ptr<Job> job = order[begun++];
      begun_bytes += job->bytes;
      if (job->stage == Job::Stage::waiting) run(*job, lock);
    }
  }

  std::shared_ptr<Job> new_job(const Picture& picture) const {
    return std::make_shared<Job>(Job{.picture = picture,
                                     .identity = identity_of(picture),
                                     .bytes = picture.patches() * patch_bytes + std::ssize(picture.held.view())});
  }

  // Takes a job's first place out of the order. That is mostly the front.
  void remove(const std::shared_ptr<Job>& job) {
    const auto place = std::ranges::find(order, job);
    if (std::cmp_less(place - order.begin(), begun)) {
      --begun;
      begun_bytes -= job->bytes;
    }
    order_bytes -= job->bytes;
    order.erase(place);
    if (--job->uses == 0) planned.erase(job->identity);
    may_begin.notify_all();
  }
};

PictureLoader::PictureLoader(PictureDecoder decode, int64_t patch_side, int threads, int64_t most_bytes)
    : state_(std::make_unique<State>()) {
  state_->decode = std::move(decode);
  state_->patch_bytes = 3 * patch_side * patch_side;
  state_->most_bytes = most_bytes;
  state_->thread_count = threads;
}

PictureLoader::~PictureLoader() {
  {
    const std::scoped_lock lock(state_->mutex);
    state_->is_closed = true;
  }
  state_->may_begin.notify_all();
  for (std::thread& thread : state_->threads) thread.join();
}

void PictureLoader::replan() {
  State& state = *state_;
  state.earlier = std::exchange(state.planned, {});
  state.taken_faults.clear();
  state.failure = nullptr;
  state.waited_seconds = 0;
  const std::scoped_lock lock(state.mutex);
  state.order.clear();
  state.begun = 0;
  state.begun_bytes = state.order_bytes = 0;
}

void PictureLoader::expect(const Picture& picture) {
  State& state = *state_;
  while (std::ssize(state.threads) < state.thread_count) state.threads.emplace_back([&state] { state.work(); });
  const uint64_t identity = identity_of(picture);
  std::shared_ptr<Job>& job = state.planned[identity];
  if (!job) {
    const auto known = state.earlier.find(identity);
    job = known != state.earlier.end() ? known->second : state.new_job(picture);
    job->uses = 0;
  }
  ++job->uses;
  const std::scoped_lock lock(state.mutex);
  state.order.push_back(job);
  state.order_bytes += job->bytes;
  state.may_begin.notify_one();
}

bool PictureLoader::has_room() const { return state_->order_bytes < state_->most_bytes; }

std::shared_ptr<const Patches> PictureLoader::take(const Picture& picture) {
  State& state = *state_;
  const Stopwatch watch;
  state.earlier.clear();
  const auto known = state.planned.find(identity_of(picture));
  const std::shared_ptr<Job> job = known != state.planned.end() ? known->second : state.new_job(picture);
  std::unique_lock lock(state.mutex);
  if (job->uses > 0) state.remove(job);
  state.has_ended.wait(lock, [&] { return job->stage != Job::Stage::running; });
  // A file system's trouble may have passed since the picture was read ahead.
  if (job->stage == Job::Stage::waiting || job->failure) state.run(*job, lock);
  state.waited_seconds += watch.seconds();
  if (job->patches) return job->patches;
  if (!job->failure) state.taken_faults.emplace(job->identity, job->fault);
  if (!state.failure) state.failure = job->failure;
  return std::make_shared<const Patches>(
      Patches{.levels = std::vector<uint8_t>(picture.patches() * state.patch_bytes)});
}

std::map<uint64_t, std::string> PictureLoader::broken(bool also_ahead) {
  State& state = *state_;
  state.earlier.clear();
  std::map<uint64_t, std::string> faults = state.taken_faults;
  const std::scoped_lock lock(state.mutex);
  for (const auto& [identity, job] : state.planned) {
    if (also_ahead && job->stage == Job::Stage::done && !job->fault.empty()) faults.emplace(identity, job->fault);
  }
  return faults;
}

std::exception_ptr PictureLoader::failure() const { return state_->failure; }

double PictureLoader::waited_seconds() const { return state_->waited_seconds; }

}  // namespace longhaul::data
