#include "longhaul/io/files.hpp"

#include <gmock/gmock.h>

#include <atomic>
#include <numeric>
#include <thread>

#include "longhaul/io/hdf5.hpp"

#include "support/descriptors.hpp"
#include "support/scratch.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

auto fails_with(const std::string& first, const std::string& second = "") {
  return testing::ThrowsMessage<std::runtime_error>(AllOf(HasSubstr(first), HasSubstr(second)));
}

TEST(Files, AtomicWriteReplacesAndLeavesNoTemporary) {
  const test::Scratch scratch;
  const fs::path file = scratch.write("a", "old");
  const std::string content = std::string(200'000, 'x') + '\0' + "end";
  write_file_atomically(file, content);
  EXPECT_EQ(read_file(file), content);
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

TEST(Files, ErrorsNameThePathAndTheCause) {
  const test::Scratch scratch;
  EXPECT_THAT([&] { read_file(scratch.path() / "gone"); }, fails_with("gone", "No such file"));
  EXPECT_THAT([&] { write_file_atomically(scratch.path() / "no/a", ""); }, fails_with("no/a", "No such file"));
  EXPECT_THAT([] { write_file("/dev/full", "x"); }, fails_with("/dev/full", "No space"));
  std::string out(4, ' ');
  EXPECT_THAT([&] { File(scratch.write("short", "ab"), File::Mode::read).read(0, out.data(), 4); },
              fails_with("short ends before byte 4"));
}

TEST(Files, PublishNeverReplacesAFullDirectory) {
  const test::Scratch scratch;
  scratch.write("new/a", "new");
  scratch.write("old/a", "old");
  EXPECT_THAT([&] { publish(scratch.path() / "new", scratch.path() / "old"); }, fails_with("old"));
  publish(scratch.path() / "new", scratch.path() / "free");
  EXPECT_EQ(read_file(scratch.path() / "free/a"), "new");
  EXPECT_EQ(read_file(scratch.path() / "old/a"), "old");
}

TEST(Files, OnlyOurTemporariesAreRecognized) {
  EXPECT_TRUE(is_temporary(temporary_beside("run/checkpoint-3")));
  EXPECT_NE(temporary_beside("a"), temporary_beside("a"));
  for (const char* name : {"checkpoint-3", ".notes.tmp-1", "a.tmp-0123456789abcdef"}) EXPECT_FALSE(is_temporary(name));
}

TEST(Hdf5, ReadsBackAttributesAndBoxes) {
  const test::Scratch scratch;
  const fs::path file = scratch.path() / "a.h5";
  std::vector<float> values(12);
  std::iota(values.begin(), values.end(), 0.F);
  Hdf5Writer writer(file);
  writer.set_integer("version", int64_t{1} << 40U);
  writer.write("ids", std::vector<int32_t>{5, 6, 7});
  writer.write("none", std::vector<int64_t>{});
  const Hdf5Dataset matrix = writer.create("group/matrix", ValueType::float32, {4, 3});
  matrix.write_rows(0, 3, values.data());
  matrix.write({3, 1, 1, 2}, values.data() + 10);
  writer.finish();

  const Hdf5Reader reader(file);
  EXPECT_EQ(reader.integer("version"), int64_t{1} << 40U);
  EXPECT_THAT(reader.dataset("ids").read_all<int32_t>(), ElementsAre(5, 6, 7));
  EXPECT_THAT(reader.dataset("none").read_all<int64_t>(), ElementsAre());
  std::vector<float> out(6, -1);
  reader.dataset("group/matrix").read({2, 2, 0, 2}, out.data(), 3);
  EXPECT_THAT(out, ElementsAre(6, 7, -1, 0, 10, -1));

  EXPECT_THAT([&] { reader.dataset("ids").read_all<float>(); }, fails_with("ids holds another type"));
  EXPECT_THAT([&] { reader.dataset("group/matrix").read_rows(3, 2, out.data()); }, fails_with("[4, 3] has no"));
  EXPECT_THAT([&] { reader.dataset("gone"); }, fails_with("a.h5", "gone"));
  EXPECT_THAT([&] { reader.integer("long"); }, fails_with("a.h5", "long"));
}

TEST(Hdf5, FailuresAreQuietAndLeakNoDescriptor) {
  const test::Scratch scratch;
  const fs::path junk = scratch.write("junk.h5", std::string(4096, 'x'));
  const auto before = test::open_descriptors();
  testing::internal::CaptureStderr();
  EXPECT_THAT([&] { Hdf5Reader{junk}; }, fails_with("junk.h5"));
  EXPECT_THAT([] { Hdf5Writer("/dev/full").write("a", std::vector<float>(9)); }, fails_with("/dev/full", "No space"));
  EXPECT_THAT([] { Hdf5Writer("/dev/full").finish(); }, fails_with("/dev/full", "No space"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(test::open_descriptors(), before);
}

TEST(Hdf5, ThreadsWorkSideBySide) {
  const test::Scratch scratch;
  std::atomic<int> correct = 0;
  const auto work = [&](const std::string& name) {
    Hdf5Writer writer(scratch.path() / name);
    for (int32_t i = 0; i < 300; ++i) writer.write("group/" + std::to_string(i), std::vector<int32_t>(i * 7, i));
    writer.finish();
    const Hdf5Reader reader(scratch.path() / name);
    for (int32_t i = 0; i < 300; ++i) {
      correct += reader.dataset("group/" + std::to_string(i)).read_all<int32_t>() == std::vector<int32_t>(i * 7, i);
    }
  };
  std::thread other(work, "a");
  work("b");
  other.join();
  EXPECT_EQ(correct, 600);
}

}  // namespace
}  // namespace longhaul::io
