#include <gtest/gtest.h>

#include <algorithm>

#include "longhaul/base/box.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/progress.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"

#include "base/paths.hpp"
#include "base/utf8.hpp"
#include "support/scratch.hpp"

namespace longhaul {

TEST(Utf8, ReadsBackEveryCharacterFromEitherEnd) {
  for (char32_t code = 0; code <= 0x10FFFF; code += code < 0x900 ? 1 : 61) {
    if (code >= 0xD800 && code < 0xE000) continue;
    const std::string text = "a" + to_utf8(code);
    ASSERT_FALSE(first_invalid_byte(text));
    for (const Character found : {character_at(text, 1), character_before(text, text.size())}) {
      ASSERT_TRUE(found.code == code && found.size == text.size() - 1) << static_cast<uint32_t>(code);
    }
  }
}

TEST(Utf8, TakesEachByteOfABrokenSequenceForACharacter) {
  for (const std::string broken : {"\x80", "\xC0\xAF", "\xE2\x82", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_EQ(first_invalid_byte("é" + broken), 2);
    EXPECT_EQ(count_characters(broken), broken.size());
    EXPECT_TRUE(character_at(broken, 0).code == U'\uFFFD');
    EXPECT_EQ(character_before("é" + broken, 2 + broken.size()).size, 1);
  }
}

// As Python and Rust do.
TEST(Utf8, ReplacesEachBrokenSequenceOnce) {
  EXPECT_EQ(with_replacement_characters("é\xF0\x9F\x99 \xE2\x82\xE2\x82\xAC\xF0\x9F"), "é� �€�");
  EXPECT_EQ(with_replacement_characters("\xED\xA0\x80 \xC0\xAF \xF4\x90 \x80"), "��� �� �� �");
}

TEST(Terminal, ShowsWhatItWouldObey) {
  EXPECT_EQ(printable("a\x1B[8m\r\b\x7F\u009B\u202E\u202C\x9B"), R"(a\u001b[8m\r\u0008\u007f\u009b\u202e\u202c\x9b)");
  EXPECT_EQ(printable(std::string(1, '\0')), R"(\u0000)");
  const std::string harmless = "é\t你好\n👩\u200D💻 \\n \uFFFD";
  EXPECT_EQ(printable(harmless), harmless);
  EXPECT_EQ(printable_line("a\nerror: b"), R"(a\nerror: b)");
  EXPECT_EQ(printable("⟦a]", U"⟦"), R"(\u27e6a])");
}

TEST(Paths, OnlyWhatIsKnownToBeMissingIsAbsent) {
  const test::Scratch scratch;
  std::filesystem::create_symlink("loop", scratch.path() / "loop");
  EXPECT_TRUE(is_present(scratch.path() / "loop/file"));
  EXPECT_FALSE(is_present(scratch.path() / "missing/file"));
  EXPECT_FALSE(is_present(scratch.write("plain", "") / "file"));
}

TEST(Paths, OnlyALastingErrorIsBadInput) {
  const auto is_bad_input = [](int cause) {
    try {
      refuse_file(cause, "cannot read");
    } catch (const std::runtime_error& error) {
      return dynamic_cast<const InputError*>(&error) != nullptr;
    }
  };
  for (const int cause : {ENOENT, ENOTDIR, EACCES, EROFS, ELOOP}) EXPECT_TRUE(is_bad_input(cause)) << cause;
  for (const int cause : {EIO, ESTALE, ENOSPC, EDQUOT, EMFILE, ENOMEM, ENODEV, EHOSTDOWN, EREMOTEIO}) {
    EXPECT_FALSE(is_bad_input(cause)) << cause;
  }
}

TEST(Paths, AReadThatFailsIsNeitherBadInputNorTheEndOfTheFile) {
  const test::Scratch scratch;
  EXPECT_EQ(read_input(scratch.write("long", std::string(100'000, 'a'))), std::string(100'000, 'a'));
  EXPECT_THROW(read_input(scratch.path() / "missing"), InputError);
  EXPECT_THROW(read_input(scratch.path()), InputError);
  try {
    read_input("/proc/self/mem");  // nothing is mapped at address 0
    FAIL();
  } catch (const std::runtime_error& error) {
    EXPECT_STREQ(error.what(), "cannot read /proc/self/mem: Input/output error");
    EXPECT_EQ(dynamic_cast<const InputError*>(&error), nullptr);
  }
}

TEST(Text, FormatsForPeople) {
  EXPECT_EQ(with_commas(-123456), "-123,456");
  EXPECT_EQ(counted(1, "rank"), "1 rank");
  EXPECT_EQ(counted(1000, "rank"), "1,000 ranks");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_duration(3723), "1h 02m 03s");
  EXPECT_EQ(format_duration(59.7), "1m 00s");
}

TEST(Text, SuggestsOnlyCloseWords) {
  EXPECT_EQ(nearest("lerning_rate", {"min_lr", "learning_rate"}), "learning_rate");
  EXPECT_EQ(nearest("sede", {"seed"}), "seed");
  for (const char* other : {"max_lr", "max_samples", "eval_split", "num_epochs", "lora_path"}) {
    EXPECT_EQ(nearest(other, {"min_lr", "max_steps", "eval_steps", "max_epochs", "lora_rank"}), "") << other;
  }
  EXPECT_EQ(nearest("colour", {"min_lr", "learning_rate"}), "");
}

TEST(Hash, IsXxh128AndSeparatesFields) {
  EXPECT_EQ(Hasher().hex(), "99aa06d3014798d86001c324468d497f");
  EXPECT_NE(Hasher().field("ab").field("c").hex(), Hasher().field("a").field("bc").hex());
  const test::Scratch scratch;
  EXPECT_EQ(hash_file(scratch.write("file", "abc")), Hasher().bytes("abc", 3).hex());
  EXPECT_THROW(hash_file(scratch.path() / "absent"), std::runtime_error);
}

TEST(Random, IsSplitMix64) { EXPECT_EQ(random_bits(0, 0), 0xe220a8397b1dcdafULL); }

TEST(Random, PermutationsDependOnTheKeyAlone) {
  const std::vector<int64_t> order = random_permutation(1, 100);
  EXPECT_EQ(order, random_permutation(1, 100));
  EXPECT_NE(order, random_permutation(2, 100));
  for (int64_t value = 0; value < 100; ++value) EXPECT_EQ(std::ranges::count(order, value), 1);
}

TEST(Random, NormalsHaveUnitVariance) {
  double sum = 0, squares = 0;
  for (int index = 0; index < 100000; ++index) {
    const double value = random_normal(7, index);
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / 100000, 0, 0.01);
  EXPECT_NEAR(squares / 100000, 1, 0.02);
}

TEST(Progress, SaysLittleAndEverLess) {
  log::Progress progress("work", log::Progress::kBytes, 7200 << 10);
  std::vector<int> times;
  for (int second = 1; second <= 200; ++second) {
    if (!progress.line_at(second, second << 10).empty()) times.push_back(second);
  }
  EXPECT_EQ(times, (std::vector{2, 4, 8, 16, 32, 64, 124, 184}));
  EXPECT_EQ(progress.line_at(1800, 1800 << 10), "work: 25% of 7.0 MiB in 30m 00s, about 1h 30m 00s left");
  EXPECT_EQ(log::Progress("work", "row").line_at(3, 1234), "work: 1,234 rows in 3s");
}

TEST(Box, Intersects) {
  EXPECT_EQ(intersect({0, 4, 0, 4}, {2, 9, 1, 2}), (Box{2, 2, 1, 2}));
  EXPECT_EQ(intersect({0, 2, 0, 2}, {5, 1, 5, 1}).size(), 0);
}

}  // namespace longhaul
