#include "comm/ledger.hpp"

#include <gmock/gmock.h>

#include <chrono>

#include "lazy_device.hpp"

namespace longhaul::comm {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class TimedEvent final : public Event {
 public:
  explicit TimedEvent(double after_s) : after_s_(after_s) {}
  bool reached() const override { return watch_.seconds() >= after_s_; }
  void hold_compute() const override {}

 private:
  Stopwatch watch_;
  double after_s_;
};

constexpr double never = 1e9;
const test::LazyDevice device;

void add(Ledger& ledger, const std::string& operation, double takes_s, const std::string& fault = "") {
  ledger.add({operation, std::make_unique<TimedEvent>(takes_s), [fault] { return fault; }, {}}).wait();
}

TEST(Ledger, AStallNamesTheOldestUnfinishedOperation) {
  Ledger ledger(0.05);
  add(ledger, "first", 0);
  add(ledger, "second", never);
  add(ledger, "third", never);
  EXPECT_THAT([&] { ledger.synchronize(device); },
              ThrowsMessage<std::runtime_error>("second stalled for more than 0.05 s (collective_timeout_s)"));
}

TEST(Ledger, AFaultIsReportedBehindAnotherGroupsOperation) {
  Ledger ledger(600);
  add(ledger, "first", never);
  add(ledger, "second", never, "the link is down");
  EXPECT_THAT([&] { ledger.synchronize(device); },
              ThrowsMessage<std::runtime_error>(HasSubstr("second failed: the link is down")));
}

TEST(Ledger, ProgressRenewsTheDeadline) {
  Ledger ledger(0.05);
  for (int i = 1; i <= 6; ++i) add(ledger, "slow", 0.25 * i);
  const Stopwatch watch;
  EXPECT_NO_THROW(ledger.synchronize(device));
  EXPECT_GT(watch.seconds(), 1.1);  // it did wait, and past the first deadline
}

TEST(LedgerDeathTest, AHostThatNeverSynchronizesIsEndedToo) {
  const auto block_in_a_launch = [] {
    Ledger ledger(0.05);
    add(ledger, "NCCL all_gather in the data group", never);
    std::this_thread::sleep_for(std::chrono::seconds(120));
  };
  EXPECT_EXIT(block_in_a_launch(), testing::ExitedWithCode(1), "rank 0 on .*all_gather in the data group stalled");
}

}  // namespace
}  // namespace longhaul::comm
