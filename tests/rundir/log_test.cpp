#include <fstream>

#include "checkpoint/faults.hpp"
#include "checkpoint/runs.hpp"
#include "rundir/run_log.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;
using LoggedRuns = Runs;

TEST(Log, IsCutAtAnyStepAcrossBlocksAndLongLines) {
  const test::Scratch scratch;
  const std::string long_line = test::sample_log_line(9001, str(R"(,"note":")", std::string(600'000, 'x'), '"'));
  const std::string debris = std::string(9, '\0') + "\n{\"global_step\":9";
  const fs::path file = scratch.write("log", log_of(1, 9000) + long_line + log_of(9002, 9002) + debris);
  cut_log(file, 9001);
  EXPECT_TRUE(io::read_file(file) == log_of(1, 9000) + long_line);
  for (const int64_t step : {9000, 8999, 1, 0}) {
    cut_log(file, step);
    EXPECT_TRUE(io::read_file(file) == log_of(1, step)) << step;
  }
}

TEST_F(LoggedRuns, AFullDiskOnlyDelaysTheLog) {
  RunDirectory run(config, world);
  run.begin(0, test::sample_args);
  arm_fault(str("full path=", directory.string()).c_str());
  run.append_log(log_of(1, 1));
  run.set_status("running", 1, "");
  arm_fault("");
  run.append_log(log_of(2, 2));
  on_root([&] { EXPECT_EQ(log_in(directory), log_of(1, 2)); });
}

TEST_F(LoggedRuns, AnEvaluationIsLoggedOnceAndCutBackWithItsStep) {
  const auto evaluation = [](int step) { return test::sample_log_line(step, R"(,"eval_loss":1.5)"); };
  launch(2);
  on_root([&] {
    std::ofstream(directory / "logging.jsonl", std::ios::app) << evaluation(2) << log_of(3, 3) << evaluation(3);
  });
  RunDirectory run(config, world);
  run.begin(2, test::sample_args);
  for (const std::string& line : {evaluation(2), log_of(3, 3), evaluation(3)}) run.append_log(line);
  on_root([&] { EXPECT_EQ(log_in(directory), log_of(1, 2) + evaluation(2) + log_of(3, 3) + evaluation(3)); });
}

}  // namespace
}  // namespace longhaul::rundir
