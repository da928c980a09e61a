#include <gmock/gmock.h>

#include <set>

#include "longhaul/base/text.hpp"
#include "longhaul/rundir/log_reader.hpp"

#include "report/curves.hpp"
#include "report/scale.hpp"
#include "support/scratch.hpp"

namespace longhaul::report {
namespace {

using testing::ElementsAre;
using testing::Pair;

std::vector<std::string> labels(const Scale& scale) {
  std::vector<std::string> all;
  for (const double mark : scale.marks()) all.push_back(scale.label(mark));
  return all;
}

TEST(LogReader, ReadsTheSameLinesInBothDirections) {
  std::string text;
  for (int step = 0; step < 3000; ++step) {
    const std::string padding(step == 1500 ? 600'000 : step % 400, 'x');  // one line spans several blocks
    text += str(R"({"global_step":)", step, R"(,"note":")", padding, step == 7 ? R"(","rare":1})" : "\"}", '\n');
    if (step % 1000 == 0) text += "\n[1]\n{\"global_step\":\n";
  }
  const test::Scratch scratch;
  const std::filesystem::path file = scratch.write("log", text + R"({"global_step":30)");
  int64_t next = 0;
  rundir::read_log(file, [&](const rundir::LogLine& line) { EXPECT_EQ(line.step, next++); });
  EXPECT_EQ(next, 3000);
  rundir::read_log_backwards(file, [&](const rundir::LogLine& line) { return line.step == --next; });
  EXPECT_EQ(next, 0);
  EXPECT_EQ(rundir::last_line_with(file, "rare")->step, 7);
  EXPECT_FALSE(rundir::last_line_with(scratch.path() / "missing", "rare"));
}

TEST(Curves, ThinningKeepsEveryValueAndBothExtremes) {
  Curve curve;
  for (int64_t step = 1; step <= 100'000; ++step) curve.add(step, step == 77 ? 50 : (step == 99'999 ? -50 : 1));
  const std::vector<Bucket> points = curve.points();
  Bucket all;
  for (const Bucket& point : points) all.merge(point);
  EXPECT_GE(std::ssize(points), Curve::most_buckets / 2);
  EXPECT_EQ(all.count, 100'000);
  EXPECT_EQ(all.sum, 99'998);
  EXPECT_EQ(points.front().high, 50);
  EXPECT_EQ(points.back().low, -50);
}

TEST(Curves, PhasesWeighALineByItsSteps) {
  const test::Scratch scratch;
  const Curves curves = read_curves(scratch.write("log", R"({"global_step":1,"step_seconds":8,"timers":{"a":5,"b":1}}
{"global_step":1,"eval_loss":1}
{"global_step":4,"step_seconds":4,"timers":{"a":1,"b":1}})"));
  EXPECT_THAT(curves.phase_seconds, ElementsAre(Pair("a", 2), Pair("b", 1), Pair("other", 2)));
}

TEST(Scale, MarksAreRound) {
  EXPECT_THAT(labels(Scale::linear(0, 2e-5)), ElementsAre("0", "5e-6", "1e-5", "1.5e-5", "2e-5"));
  EXPECT_THAT(labels(Scale::of_steps(12'345)), ElementsAre("0", "5k", "10k"));
  EXPECT_THAT(labels(Scale::of_steps(2)), ElementsAre("0", "1", "2"));
  EXPECT_THAT(labels(Scale::logarithmic(0.2, 12)), ElementsAre("0.3", "1", "3", "10"));
}

TEST(Scale, AnyRangeFitsAndHasDistinctLabels) {
  const std::vector<double> values{-1e199, -3, 0, 1e-320, 1e-150, 1e-5, 1, 1 + 1e-12, 1.002, 999'999, 1e199};
  for (const double low : values) {
    for (const double high : values) {
      if (high < low) continue;
      const Scale scale = low > 0 && high > 20 * low ? Scale::logarithmic(low, high) : Scale::linear(low, high);
      const std::vector<std::string> all = labels(scale);
      EXPECT_GE(scale.position(low), -1e-6) << low << ' ' << high;
      EXPECT_LE(scale.position(high), 1 + 1e-6) << low << ' ' << high;
      EXPECT_THAT(all.size(), testing::AllOf(testing::Ge(2), testing::Le(8))) << low << ' ' << high;
      EXPECT_EQ(std::set(all.begin(), all.end()).size(), all.size()) << join(all);
    }
  }
}

}  // namespace
}  // namespace longhaul::report
