#include <fstream>

#include "longhaul/rundir/run_status.hpp"

#include "faults.hpp"
#include "runs.hpp"
#include "support/refusal.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST_F(Runs, ResumesFinishesAndExtends) {
  config.max_steps = 3;
  EXPECT_EQ(read_run_status(directory).state, "none");
  EXPECT_EQ(launch(2), 0);
  on_root([&] { std::ofstream(directory / "logging.jsonl", std::ios::app) << log_of(3, 4) << R"({"global_st)"; });
  EXPECT_EQ(launch(3), 2);
  EXPECT_EQ(launch(3), -1);
  on_root([&] { fs::resize_file(directory / "final/model-00001-of-00002.safetensors", 9); });
  EXPECT_EQ(launch(3), 3);
  config.max_steps = 4;
  EXPECT_EQ(launch(4), 3);
  EXPECT_EQ(log_in(directory), log_of(1, 4));
  EXPECT_THAT(to_json(read_run_status(directory)),
              testing::StartsWith(R"({"state":"finished","global_step":4,"checkpoint_step":4,"reason":"",)"));
  EXPECT_THAT(names_in(directory), ElementsAre("allocations.json", "args.json", "checkpoint-3", "checkpoint-4", "final",
                                               "launch.json", "logging.jsonl", "runs", "status.json",
                                               testing::StartsWith("superseded"), testing::StartsWith("superseded")));
}

TEST_F(Runs, SkipsDamageButNeverStartsOver) {
  launch(3);
  damage(directory / "checkpoint-3");
  EXPECT_EQ(launch(3), 2);
  EXPECT_THAT(names_in(folder("superseded")), ElementsAre("checkpoint-3"));
  EXPECT_EQ(log_in(directory), log_of(1, 3));
  for (const char* name : {"checkpoint-2", "checkpoint-3"}) damage(directory / name);
  const std::set<std::string> before = names_in(directory);
  EXPECT_THAT(refusal(), HasSubstr("all its checkpoints are damaged"));
  EXPECT_EQ(names_in(directory), before);
  EXPECT_EQ(read_run_status(directory).state, "stopped");
}

TEST_F(Runs, APurgedRunIsNotStartedOverInSilence) {
  const auto purge = [&] {
    on_root([&] {
      for (const std::string& name : names_in(directory, "checkpoint")) fs::remove_all(directory / name);
    });
  };
  launch(3);
  purge();
  EXPECT_THAT(refusal(), AllOf(HasSubstr("had reached step 3"), HasSubstr("resume_from_checkpoint: never")));
  on_root([&] { fs::remove(directory / "allocations.json"); });
  EXPECT_THAT(refusal(), HasSubstr("had reached step 3"));
  on_root([&] {
    for (const char* name : {"args.json", "launch.json", "status.json"}) fs::remove(directory / name);
  });
  EXPECT_THAT(refusal(), HasSubstr("had reached step 3"));
  EXPECT_EQ(log_in(directory), log_of(1, 3));

  config.resume_from_checkpoint = "never";
  {
    RunDirectory killed(config, world);
    killed.begin(0, test::sample_args);
    killed.append_log(log_of(1, 1));
  }
  on_root([&] { EXPECT_EQ(log_in(folder("superseded")), log_of(1, 3)); });
  {
    RunDirectory killed(config, world);
    EXPECT_EQ(killed.saved_step(), 0);
    killed.begin(0, test::sample_args);
    killed.note_checkpoint(1);
  }
  EXPECT_THAT(refusal(), HasSubstr("had reached step 1"));
}

TEST_F(Runs, ALaterLaunchsStopDoesNotMakeAKilledOneLookPurged) {
  {
    RunDirectory killed(config, world);
    killed.begin(0, test::sample_args);
    killed.append_log(log_of(1, 1));
    killed.set_status("running", 1, "");
  }
  {
    RunDirectory stopped(config, world);
    arm_fault("full path=.allocations.json");
    stopped.set_status("stopped", 0, "SIGTERM on rank 0");
    arm_fault("");
  }
  EXPECT_EQ(launch(2), 0);
}

TEST_F(Runs, AFinishedModelAndTheFilesInItOutliveAnExtension) {
  config.max_steps = 1;
  config.save_total_limit = 1;
  launch(1);
  const std::string weights = "final/model-00001-of-00002.safetensors", first = io::read_file(directory / weights);
  on_root([&] { io::write_file(directory / "final/notes.txt", "mine"); });
  config.max_steps = 3;
  launch(3);
  EXPECT_EQ(io::read_file(folder("superseded") / weights), first);
  EXPECT_EQ(io::read_file(folder("superseded") / "final/notes.txt"), "mine");
  EXPECT_NE(io::read_file(directory / weights), first);
}

TEST_F(Runs, AnIncompleteModelIsCompletedInPlace) {
  config.max_steps = 1;
  config.model = directory / "base";
  on_root([&] {
    fs::create_directories(config.model);
    io::write_file(directory / "base/config.json", "{}");
    io::write_file(directory / "base/tokenizer.json", R"({"model": 1})");
  });
  launch(1);
  on_root([&] { io::write_file(directory / "final/notes.txt", "mine"); });
  for (const std::string name : {"tokenizer.json", "config.json", "generation_config.json"}) {
    const fs::path file = directory / "final" / name;
    const std::string whole = io::read_file(file);
    for (const bool is_emptied : {false, true}) {
      on_root([&] { is_emptied ? fs::resize_file(file, 0) : static_cast<void>(fs::remove(file)); });
      EXPECT_THAT(read_run_status(directory).reason, HasSubstr(name));
      EXPECT_EQ(launch(1), 1);
      EXPECT_EQ(io::read_file(file), whole);
    }
  }
  on_root([&] { io::write_file(directory / "final/tokenizer.json", R"({"edited": true})"); });
  EXPECT_EQ(launch(1), -1);
  EXPECT_TRUE(fs::exists(directory / "final/notes.txt"));
  EXPECT_THAT(names_in(directory, "superseded"), ElementsAre());

  on_root([&] { io::write_file(directory / "final/config.json", "{}"); });
  EXPECT_EQ(launch(1), 1);
  on_root([&] { fs::remove_all(directory / "checkpoint-1"); });
  EXPECT_EQ(launch(1), -1);
  on_root([&] { fs::remove(directory / "final/tokenizer.json"); });
  EXPECT_THAT(refusal(), HasSubstr("checkpoints are gone"));
}

TEST_F(Runs, AnotherProgramsRecordsAreNotOverwritten) {
  const std::string theirs = "{\"global_step\": 9}\n";
  for (const char* name : {"args.json", "logging.jsonl", "status.json", "allocations.json", "launch.json"}) {
    on_root([&] {
      fs::create_directories(directory);
      io::write_file(directory / name, theirs);
    });
    EXPECT_THAT(refusal(), AllOf(HasSubstr(name), HasSubstr("did not write")));
    EXPECT_THAT(names_in(directory), ElementsAre(name));
    EXPECT_EQ(io::read_file(directory / name), theirs);
    on_root([&] { fs::remove(directory / name); });
  }

  launch(1);
  on_root([&] {
    io::write_file(directory / "args.json", theirs);
    std::ofstream(directory / "logging.jsonl", std::ios::app) << log_of(2, 2) << theirs << log_of(3, 3) << "a note";
  });
  EXPECT_EQ(launch(2), 1);
  EXPECT_EQ(io::read_file(folder("superseded") / "args.json"), theirs);
  EXPECT_EQ(log_in(directory), log_of(1, 1) + theirs + "a note\n" + log_of(2, 2));
}

TEST_F(Runs, AMovedDirectoryIsFollowedAndNotMadeAgain) {
  const fs::path moved = directory.parent_path() / "moved";
  {
    RunDirectory run(config, world);
    run.begin(0, test::sample_args);
    checkpoint::Saver saver(world, run.path(), 2);
    EXPECT_FALSE(run.follow_move());
    on_root([&] { fs::rename(directory, moved); });
    run.append_log(log_of(1, 1));
    EXPECT_NE(test::save_sample(saver, test::sample_manifest(1), world).error, "");
    EXPECT_TRUE(run.follow_move());
    saver.move_to(run.path());
    EXPECT_EQ(test::save_sample(saver, test::sample_manifest(1), world).error, "");
    EXPECT_THAT([&] { run.refuse_if_moved(); }, testing::ThrowsMessage<cluster::Agreed>(HasSubstr("/moved while")));
  }
  on_root([&] { EXPECT_THAT(names_in(moved, "."), ElementsAre()); });
  EXPECT_FALSE(fs::exists(directory));
  config.output_dir = moved;
  EXPECT_EQ(launch(2), 1);
  EXPECT_EQ(log_in(moved), log_of(1, 2));
}

TEST_F(Runs, AReadErrorIsNotTakenForDamage) {
  launch(3);
  const fs::path manifest = directory / "checkpoint-3/manifest.json";
  on_root([&] {
    fs::rename(manifest, directory / "kept");
    fs::create_symlink("/proc/self/mem", manifest);  // reading its first byte gives EIO
  });
  EXPECT_EQ(refusal(), "failed");
  EXPECT_EQ(read_run_status(directory).checkpoint_step, 2);
  on_root([&] { fs::rename(directory / "kept", manifest); });
  EXPECT_EQ(launch(4), 3);
}

TEST_F(Runs, RunsThatAreNamedLikeVersionsAreSeparate) {
  for (const auto& [name, step] : {std::pair("v1-full", 2), std::pair("v1-lora", 3)}) {
    config.output_dir = directory / name;
    launch(step);
  }
  EXPECT_EQ(read_run_status(directory / "v1-full").checkpoint_step, 2);
  EXPECT_EQ(read_run_status(directory / "v1-lora").checkpoint_step, 3);
}

TEST_F(Runs, ALaunchClearsUpOnlyAfterLaunches) {
  on_root([&] {
    for (const char* name : {"checkpoint-1", "final", ".final.replaced", "checkpoint-1-merged"}) {
      fs::create_directories(io::temporary_beside(directory / name));
    }
  });
  launch(1);
  EXPECT_THAT(names_in(directory, "."), ElementsAre(testing::StartsWith(".checkpoint-1-merged")));
}

TEST_F(Runs, AnExtensionThatIsStoppedEarlyLeavesItsReason) {
  config.max_steps = 2;
  launch(2);
  RunDirectory(config, world).set_status("stopped", 0, "longhaul stop");
  world.barrier("before looking");
  const RunOverview run = read_run_status(directory);
  EXPECT_EQ(run.state, "finished");
  EXPECT_EQ(run.allocations.list.back().reason, "longhaul stop");
}

TEST_F(Runs, RefusesANewerFormat) {
  launch(2);
  on_root([&] { io::write_file(directory / "checkpoint-2/manifest.json", R"({"format_version": 4})"); });
  EXPECT_THAT(refusal(), HasSubstr("checkpoint-2 has format version 4"));
}

TEST_F(Runs, WeightsAloneDoNotResume) {
  config.save_only_model = true;
  launch(2);
  EXPECT_THAT(refusal(), HasSubstr("weights only"));
  config.resume_from_checkpoint = directory / "checkpoint-2";
  EXPECT_THAT(refusal(), HasSubstr("weights only"));
  config.resume_from_checkpoint = "never";
  config.max_steps = 1;
  EXPECT_EQ(launch(1), 0);
  EXPECT_EQ(launch(1), -1);
}

TEST_F(Runs, NeverIsObeyedOnceAndDestroysNothing) {
  config.max_steps = 5;
  launch(5);
  config.resume_from_checkpoint = "never";
  EXPECT_EQ(launch(1), 0);
  EXPECT_THAT(names_in(folder("superseded")), ElementsAre("allocations.json", "args.json", "checkpoint-4",
                                                          "checkpoint-5", "final", "logging.jsonl", "status.json"));
  EXPECT_EQ(log_in(folder("superseded")), log_of(1, 5));
  EXPECT_EQ(launch(2), 1);
  EXPECT_EQ(log_in(directory), log_of(1, 2));
  config.learning_rate *= 2;
  EXPECT_EQ(launch(1), 0);
  config.resume_from_checkpoint = "auto";
  EXPECT_EQ(launch(2), 1);
}

TEST_F(Runs, ARollbackIsObeyedOnce) {
  config.save_total_limit = 9;
  launch(6);
  config.save_total_limit = 1;
  config.resume_from_checkpoint = directory / "checkpoint-2/";
  EXPECT_EQ(launch(3), 2);
  EXPECT_THAT(names_in(folder("superseded"), "checkpoint"), testing::SizeIs(4));
  EXPECT_EQ(launch(4), 3);  // though checkpoint-2 has been pruned
  EXPECT_EQ(log_in(directory), log_of(1, 4));
  config.resume_from_checkpoint = folder("superseded") / "checkpoint-5";
  EXPECT_EQ(launch(5), 5);
  EXPECT_EQ(launch(6), 5);
  EXPECT_EQ(launch(7), 6);
  EXPECT_EQ(log_in(directory), log_of(6, 7));
}

TEST_F(Runs, ARefusedFirstLaunchLeavesNothing) {
  config.output_dir = directory / "deep/er";
  config.resume_from_checkpoint = "nowhere";
  EXPECT_THAT(refusal(), HasSubstr("resume_from_checkpoint: nowhere"));
  EXPECT_FALSE(fs::exists(directory));
}

TEST_F(Runs, VersionsFormOneRun) {
  config.add_version = true;
  config.max_steps = 4;
  launch(2);
  EXPECT_EQ(launch(2), 2);  // saves nothing
  EXPECT_EQ(launch(4), 2);
  EXPECT_EQ(launch(4), -1);
  EXPECT_THAT(names_in(directory, "v"), testing::SizeIs(3));
  EXPECT_EQ(names_in(directory / "runs"), names_in(directory, "v0"));
  EXPECT_THAT(folder("v2").filename(), testing::MatchesRegex("v2-[0-9]{8}-[0-9]{6}"));
  EXPECT_EQ(log_in(folder("v2")), log_of(1, 4));
  EXPECT_EQ(read_run_status(directory).state, "finished");
  EXPECT_EQ(read_run_status(folder("v1")).checkpoint_step, 2);

  config.resume_from_checkpoint = folder("v0") / "checkpoint-1";
  EXPECT_EQ(launch(1), 1);
  config.resume_from_checkpoint = "auto";
  EXPECT_EQ(launch(2), 1);
  EXPECT_EQ(log_in(folder("v4")), log_of(1, 2));
  config.resume_from_checkpoint = "never";
  EXPECT_EQ(launch(0), 0);
  EXPECT_EQ(launch(1), 0);
  EXPECT_EQ(launch(2), 1);
  EXPECT_THAT(names_in(directory / "runs"), ElementsAre(folder("v0").filename(), folder("v5").filename()));
  EXPECT_THAT(read_run_status(directory).allocations.list, testing::SizeIs(3));
  EXPECT_THAT(names_in(folder("v2"), "checkpoint"), testing::SizeIs(2));
  config.add_version = false;
  EXPECT_THAT(refusal(), HasSubstr("set add_version: true"));
}

// Each rank takes its own share of the moments, in a directory of its own.
TEST_F(Runs, ACrashAtAnyMomentLosesNothingPublished) {
  const cluster::Communicator alone = world.split(world.rank(), 0);
  config.save_total_limit = 1;
  config.add_version = world.rank() % 2 == 1;
  for (int call = 1 + world.rank() / 2;; call += 2) {
    const test::Scratch own;
    config.output_dir = own.path();
    config.max_steps = 1;
    test::launch_sample(config, 1, alone);
    config.max_steps = 2;
    arm_fault(str("halt path=", config.output_dir, " at=", call).c_str());
    try {
      test::launch_sample(config, 2, alone);
    } catch (const cluster::Agreed&) {  // NOLINT(bugprone-empty-catch): where it ends does not matter
    }
    const bool struck = fault_has_struck();
    arm_fault("");
    for (const std::string& claim : names_in(own.path(), ".lock")) fs::remove(own.path() / claim);  // we are alive
    const int64_t published = read_run_status(own.path()).checkpoint_step;
    EXPECT_GE(published, 1) << call;
    config.max_steps = 3;
    EXPECT_EQ(test::launch_sample(config, 3, alone), published) << call;
    EXPECT_EQ(log_in(config.add_version ? own.path() / *names_in(own.path(), "v").rbegin() : own.path()), log_of(1, 3));
    for (const auto& entry : fs::recursive_directory_iterator(own.path())) {
      EXPECT_FALSE(entry.path().filename().string().starts_with('.')) << entry << call;
    }
    if (!struck) {
      EXPECT_GT(call, 40);
      break;
    }
  }
}

TEST_F(Runs, EachAllocationKeepsItsOwnEnd) {
  const auto ends = [&] {
    world.barrier("before looking");
    std::vector<std::string> all;
    for (const Allocation& one : read_run_status(directory).allocations.list) {
      all.push_back(str(one.start_step, '-', one.end_step, ' ', one.state, ' ', one.reason));
    }
    world.barrier("after looking");
    return join(all, "|");
  };
  launch(2);
  {
    RunDirectory run(config, world);
    run.begin(2, test::sample_args);
    run.append_log(log_of(3, 3));
    EXPECT_EQ(ends(), "0-2 stopped |2-3 running ");
  }
  const std::string killed = "0-2 stopped |2-3 killed ";
  {
    RunDirectory run(config, world);
    EXPECT_EQ(ends(), killed);  // the lock is held, but by another launch
    run.set_status("stopped", 0, "early");
  }
  {
    RunDirectory run(config, world);
    run.begin(2, test::sample_args);
    world.barrier("before the abort");
    if (world.rank() == 1) run.record_abort(4, "broke");
    world.barrier("after the abort");
  }
  launch(3);
  EXPECT_EQ(ends(), killed + "|2-2 stopped early|2-4 failed broke|2-3 stopped ");
  config.resume_from_checkpoint = "never";
  launch(1);
  EXPECT_EQ(ends(), "0-1 stopped ");
}

TEST(SameRun, ShowsEveryDifferenceThatIsNotMeant) {
  checkpoint::Manifest stored{.defining_keys = {{"learning_rate", "0.1"}, {"seed", "1"}}, .data_fingerprint = "a"};
  const auto verdict = [&](const std::vector<std::string>& allowed) {
    return test::refusal(
        [&] { check_same_run(stored, {{"learning_rate", "0.2"}, {"seed", "1"}, {"novel", "1"}}, "b", allowed); });
  };
  EXPECT_THAT(verdict({}), AllOf(HasSubstr("learning_rate: was 0.1, now 0.2"), HasSubstr("dataset: "),
                                 Not(HasSubstr("seed")), Not(HasSubstr("novel"))));
  EXPECT_THAT(verdict({"dataset"}), AllOf(HasSubstr("learning_rate: "), Not(HasSubstr("dataset: "))));
  EXPECT_EQ(verdict({"dataset", "learning_rate"}), "accepted");

  // A key that the checkpoint lacks stood at its default.
  const auto verdict_on_dft = [&](const char* value) {
    return test::refusal([&] { check_same_run(stored, {{"enable_dft_loss", value}}, "a", {}); });
  };
  EXPECT_EQ(verdict_on_dft("false"), "accepted");
  EXPECT_THAT(verdict_on_dft("true"), HasSubstr("enable_dft_loss: was false, now true"));
  EXPECT_EQ(test::refusal([&] { check_same_run(stored, {{"max_pixels", "1000"}}, "a", {}); }), "accepted");
}

}  // namespace
}  // namespace longhaul::rundir
