#include <gmock/gmock.h>
#include <png.h>

#include <atomic>
#include <numeric>
#include <system_error>
#include <thread>

#include "longhaul/data/cache.hpp"
#include "longhaul/data/picture_loader.hpp"
#include "longhaul/plan/broken_pictures.hpp"

#include "base/json.hpp"
#include "data/job.hpp"
#include "data/pictures/base64.hpp"
#include "records/quoted.hpp"

namespace longhaul::data {
namespace {

using test::quoted_json;
using testing::HasSubstr;

std::string png_of(uint32_t width, uint32_t height, uint8_t level = 0) {
  png_image image{.version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = PNG_FORMAT_GRAY};
  const std::vector<uint8_t> levels(size_t{width} * height, level);
  std::string bytes(4096, '\0');
  png_alloc_size_t size = bytes.size();
  EXPECT_NE(png_image_write_to_memory(&image, bytes.data(), &size, 0, levels.data(), 0, nullptr), 0);
  bytes.resize(size);
  return bytes;
}

// The messages with @NAME in place of each picture, or else the record's fate.
std::string placed(const std::string& json) {
  return test::outcome([&] {
    const Chat chat =
        std::get<Chat>(parse_record({.json = quoted_json(json)}, {.vocab_size = 9, .takes_pictures = true}));
    std::vector<std::string> contents;
    for (const Json& message : *chat.request.messages) contents.push_back(message["content"]);
    for (size_t at = chat.pictures.size(); at-- > 0;) {
      const text::Excerpt& place = chat.request.pictures[at];
      const GivenPicture& picture = chat.pictures[at];
      const bool is_held = picture.held.view() == png_of(1, 1);
      contents[place.message].replace(place.begin, place.end - place.begin, '@' + (is_held ? "held" : picture.path));
    }
    return join(contents, "|");
  });
}

std::string asking(const std::string& content, const std::string& more = "", const std::string& answer = "'A'") {
  return str("{'messages': [{'role': 'user', 'content': ", content, "}, {'role': 'assistant', 'content': ", answer,
             "}]", more.empty() ? "" : ", ", more, '}');
}

TEST(PictureForms, PutEachPictureInItsPlace) {
  const std::string base64 = pictures::to_base64(png_of(1, 1));
  for (const auto& [json, wanted] : test::Cases{
           {asking("'x<image>y<image>'", "'images': ['a', 'b']"), "x@ay@b|A"},
           {asking("'<image>x'", "'image': 'a', 'system': 'S'"), "S|@ax|A"},
           {asking("'x<image>'", "'images': ['a', 'b']"), "@ax@b|A"},
           {asking("'x'", "'images': [{'bytes': null, 'path': 'a'}]"), "@ax|A"},
           {asking("'x'", "'image': {'bytes': '" + base64 + "', 'path': 'a'}"), "@heldx|A"},
           {asking("'x'", "'image': '" + base64 + "'"), "@heldx|A"},
           {asking("'x'", "'image': '/9j/a.jpg'"), "@/9j/a.jpgx|A"},
           {asking("'x'", R"('images': '[\'a\', \'b\']')"), "@a@bx|A"},
           {"{'query': 'x<image>', 'response': 'A', 'history': [['<image>', 'B']], 'images': ['a', 'b']}",
            "@a|B|x@b|A"},
           {asking("[{'type': 'text', 'text': '<image>'}, {'type': 'image', 'text': null}]",
                   "'images': ['a'], 'system': 'S'"),
            "S|<image>@a|A"},
           {asking("[{'type': 'image', 'image': 'a'}, 'x', {'image': 'file:///b'}]"), "@ax@/b|A"},
           {asking("[{'type': 'image_url', 'image_url': {'url': 'data:image/png;base64," + base64 + "'}}]"), "@held|A"},
           {asking("[{'type': 'input_image', 'image_url': 'a'}, '<image>']", "'image': 'b'"), "@a@b|A"},
           {asking(
                "[{'type': 'tool_result', 'content': ['r', {'type': 'image', 'source': {'type': 'base64', 'data': '" +
                base64 + "'}}]}]"),
            "r@held|A"},
           {asking("'An <image> element'"), "An <image> element|A"},
           {asking("'<image>'", "'image': 'a'", "'An <image>'"), "@a|An <image>"},
       }) {
    EXPECT_EQ(placed(json), wanted) << json;
  }
}

TEST(PictureForms, ThatCannotBeTrainedAreNamed) {
  for (const auto& [json, wanted] : test::Cases{
           {asking("'<image><image>'", "'images': ['a']"), "2 <image> tags for 1 picture"},
           {asking("'<image> What is it?'", "'img': 'a'"), "1 <image> tag for 0 pictures"},
           {asking("[{'type': 'image'}]"), "1 empty image part for 0 pictures"},
           {asking("[{'type': 'image', 'path': 'a'}]", "'image': 'b'"), "0 empty image parts for 1 picture"},
           {asking("'x'", "'image': 'a'", "'<image>'"), "dropped, a picture stands in an answer"},
           {asking("'x'", "", "[{'type': 'image', 'image': 'a'}]"), "dropped, a picture stands in an answer"},
           {asking("'x'", "'system': [{'type': 'image', 'image': 'a'}]"), "system cannot hold a picture"},
           {asking("'x'", "'image': 'data:image/png;base64,*'"), "not valid base64"},
           {asking("'x'", "'images': [7]"), "dropped, malformed"},
           {asking("'x'", "'image': 'https://example.org/a.png'"), "refused: the picture https://example.org/a.png"},
           {asking("[{'type': 'image_url', 'image_url': {'url': 's3://b/a'}}]"), "download it"},
           {asking("'x'", "'videos': ['a']"), "refused: the field videos"},
           {asking("[{'type': 'audio'}]"), "refused: content of type audio"},
           {"{'text': '<image>x', 'image': 'a'}", "pictures need a chat"},
       }) {
    EXPECT_THAT(placed(json), HasSubstr(wanted)) << json;
  }
}

// A token for each 4 x 4 pixels, which is the tokenizer's <|endoftext|>.
struct Job : test::Job {
  explicit Job(const std::string& records) : test::Job(quoted_json(records)) {
    model.pictures = PictureFormat{.patch = 2, .merge = 2, .token = 0};
    scratch.write("model/preprocessor_config.json", R"({"patch_size": 2, "min_pixels": 16})");
    scratch.write("a.png", png_of(20, 8));
  }

  std::string fingerprint() { return prepare_rows(config, model, 2).fingerprint(); }
};

TEST(PictureTokens, AreNoTargetsAndCannotBeTyped) {
  Job job(asking("'x<|endoftext|><image>y'", "'image': 'a.png'"));
  job.config.loss_scale = "all";
  const Sample sample = job.samples().at(0);
  const Picture& picture = sample.pictures.at(0);
  EXPECT_EQ(picture.length, 10);
  EXPECT_EQ(std::ranges::count(sample.tokens, 0), 10);
  EXPECT_EQ(std::count(sample.tokens.begin() + picture.begin, sample.tokens.begin() + picture.end(), 0), 10);
  EXPECT_EQ(sample.targets(), sample.size() - 11);
}

TEST(PictureTokens, AreNeverCut) {
  for (const char* strategy : {"left", "right", "split"}) {
    Job job(asking("'x<image>y<image><image>z'", "'images': ['a.png', 'a.png', 'a.png']"));
    job.config.loss_scale = "all";
    job.config.truncation_strategy = strategy;
    for (job.model.max_length = 5; job.model.max_length < 48; job.model.max_length += 3) {
      size_t kept = 0;
      for (const Sample& sample : job.samples()) {
        EXPECT_LE(sample.size(), job.model.max_length);
        EXPECT_EQ(std::ranges::count(sample.tokens, 0), 10 * std::ssize(sample.pictures)) << strategy;
        for (const Picture& picture : sample.pictures) EXPECT_EQ(sample.tokens.at(picture.end() - 1), 0);
        kept += sample.pictures.size();
      }
      EXPECT_TRUE(job.model.max_length < 40 || kept >= 2);
    }
  }
}

TEST(PictureFiles, ThatAreMissingOrBrokenDropTheirRecords) {
  std::string records, huge = png_of(1, 1);
  huge.replace(16, 8, std::string("\0\1\0\0\0\1\0\0", 8));
  for (const char* name : {"a.png", "none.png", "gif.png", "short.png", "huge.png", "thin.png"}) {
    records += asking("'x'", str("'image': '", name, "'")) + '\n';
  }
  Job job(records);
  job.scratch.write("gif.png", "GIF89a");
  job.scratch.write("short.png", png_of(8, 8).substr(0, 20));
  job.scratch.write("huge.png", huge);
  job.scratch.write("thin.png", png_of(201, 1));
  EXPECT_EQ(job.samples().size(), 1);
  for (const char* words : {"none.png: there is no such file", "gif.png: convert it", "short.png: it ends within",
                            "huge.png: it has 65536 x 65536", "thin.png: it has 201 x 1"}) {
    EXPECT_THAT(job.report.tally.describe(), HasSubstr(words));
  }
}

TEST(PictureFiles, ThatChangeAreNoticedButNotThoseThatMove) {
  Job job(asking("'x'", "'image': 'a.png'") + '\n' + asking("'x'", "'image': 'b.png'") + '\n');
  const std::string first = job.fingerprint();
  job.scratch.write("a.png", png_of(20, 8, 1));
  const std::string changed = job.fingerprint();
  EXPECT_NE(changed, first);
  job.scratch.write("b.png", png_of(20, 8));
  const std::string both = job.fingerprint();
  EXPECT_NE(both, changed);

  std::filesystem::create_directory(job.scratch.path() / "moved");
  for (const char* name : {"a.png", "b.png", "data.jsonl"}) {
    std::filesystem::rename(job.scratch.path() / name, job.scratch.path() / "moved" / name);
  }
  job.config.dataset = {job.scratch.path() / "moved/data.jsonl"};
  const RowFile rows = prepare_rows(job.config, job.model, 1);
  EXPECT_EQ(rows.fingerprint(), both);
  std::vector<RowEntry> index(rows.counts().rows + 1);
  rows.read_index(index.data());
  EXPECT_THAT(rows.read(index.data(), 0).pictures.at(0).file, HasSubstr("/moved/"));
  testing::internal::CaptureStderr();
  job.fingerprint();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("found in the cache"));
}

TEST(PictureFiles, TellRecordsOfOneTextApart) {
  std::string records;
  for (uint8_t level = 0; level < 20; ++level) {
    records += asking("'x'", "'image': '" + pictures::to_base64(png_of(4, 4, level)) + "'") + '\n';
  }
  Job job(records);
  job.config.split_dataset_ratio = 0.25;
  EXPECT_EQ(job.samples().size() + job.samples(1, Split::validation).size(), 20);
}

TEST(PictureFiles, ThatChangeDuringARunAreBrokenButAFolderThatIsGoneIsNot) {
  Job job(asking("'x'", "'image': 'in/a.png'"));
  job.scratch.write("in/a.png", png_of(8, 4, 7));
  const Picture picture = job.samples().at(0).pictures.at(0);
  const auto fate = [&] {
    return test::outcome([&] { return str(+picture_decoder(job.config, job.model)(picture).levels.at(95)); });
  };
  EXPECT_EQ(fate(), "7");
  job.scratch.write("in/a.png", png_of(8, 4, 8));
  EXPECT_THAT(fate(), HasSubstr("dropped, a picture has changed"));
  std::filesystem::remove(picture.file);
  EXPECT_THAT(fate(), HasSubstr("dropped, a picture cannot be read"));
  std::filesystem::remove(job.scratch.path() / "in");
  EXPECT_THAT(fate(), HasSubstr("refused: the folder"));
}

Picture numbered(uint64_t number, int32_t begin = 0) {
  return {.stamp = number, .rows = 1, .columns = 1, .begin = begin, .length = 1, .tile_starts = {0}};
}

TEST(PictureLoader, DecodesEachOnceAndNoFurtherAheadThanItsRoom) {
  std::atomic<int> decoded = 0;
  const auto decode = [&](const Picture& picture) {
    ++decoded;
    return Patches{.levels = std::vector<uint8_t>(3, static_cast<uint8_t>(picture.stamp))};
  };
  PictureLoader loader(decode, 1, 3, int64_t{4} * 3);
  for (int plan = 0; plan < 2; ++plan) {
    loader.replan();
    for (int number = 0; number < 50; ++number) loader.expect(numbered(number));
    while (decoded < 4) std::this_thread::yield();
  }
  EXPECT_FALSE(loader.has_room());
  for (int number = 0; number < 50; ++number) {
    EXPECT_LE(decoded, number + 4);
    EXPECT_EQ(loader.take(numbered(number))->levels[0], number);
  }
  EXPECT_EQ(decoded, 50);
  EXPECT_EQ(loader.take(numbered(99))->levels[0], 99);
}

TEST(PictureLoader, TellsABrokenPictureFromAFileSystemsTrouble) {
  std::atomic<int> troubles = 0;
  const auto decode = [&](const Picture& picture) {
    if (picture.stamp == 1) throw BadRecord("broken", "badly");
    if (picture.stamp == 2 || troubles++ == 0) throw std::system_error(EIO, std::generic_category());
    return Patches{.levels = {9, 9, 9}};
  };
  PictureLoader loader(decode, 1, 1, 100);
  for (int number = 0; number < 3; ++number) loader.expect(numbered(number));
  while (loader.broken(true).empty()) std::this_thread::yield();
  EXPECT_TRUE(loader.broken(false).empty());
  EXPECT_EQ(loader.take(numbered(0))->levels[0], 9);
  EXPECT_THAT(loader.take(numbered(1))->levels, testing::ElementsAre(0, 0, 0));
  EXPECT_FALSE(loader.failure());
  loader.take(numbered(2));
  EXPECT_TRUE(loader.failure());
  EXPECT_THAT(loader.broken(true), testing::ElementsAre(testing::Pair(identity_of(numbered(1)), "broken: badly")));
}

TEST(BrokenPictures, MaskTheirDocumentsAndRemoveTheirPairs) {
  Row row{.tokens = {1, 2, 3, 4, 5, 6, 7, 8},
          .labels = {kNoLabel, 2, kNoLabel, 4, kNoLabel, 6, kNoLabel, 8},
          .document_lengths = {2, 2, 2, 2},
          .pictures = {numbered(0, 0), numbered(1, 2), numbered(0, 6)}};
  const auto without_second = [&] {
    return masked(row,
                  documents_with(row, [](const Picture& picture, size_t /*holder*/) { return picture.stamp == 1; }));
  };
  Row wanted = row;
  wanted.labels[3] = kNoLabel;
  wanted.pictures.erase(wanted.pictures.begin() + 1);
  EXPECT_EQ(without_second(), wanted);
  row.pairs = {{.shared = 0}, {.shared = 1}};
  EXPECT_EQ(without_second(), (Row{.tokens = {5, 6, 7, 8},
                                   .labels = {kNoLabel, 6, kNoLabel, 8},
                                   .document_lengths = {2, 2},
                                   .pairs = {{.shared = 1}},
                                   .pictures = {numbered(0, 2)}}));
}

TEST(PicturePacking, EvensOutTheTowersWorkInAsFewRows) {
  constexpr int64_t kCapacity = 4096;
  std::vector<int64_t> lengths{kCapacity + 1}, patches{0};
  for (uint64_t at = 0; at < 2000; ++at) {
    const int64_t tiles = at % 3 == 0 ? 5 + static_cast<int64_t>(random_bits(1, at) % 13) : 0;
    lengths.push_back(64 * tiles + 10 + static_cast<int64_t>(random_bits(2, at) % 300));
    patches.push_back(1024 * tiles);
  }
  const auto busiest = [&](const Packing& packing) {
    int64_t most = 0;
    std::vector<int> times(lengths.size());
    for (int64_t row = 0; row < packing.rows(); ++row) {
      int64_t tokens = 0, work = 0;
      for (const Piece& piece : packing.row(row)) {
        tokens += piece.length;
        work += patches[piece.sample];
        ++times[piece.sample];
      }
      EXPECT_TRUE(tokens <= kCapacity || packing.row(row).size() == 1);
      most = std::max(most, work);
    }
    EXPECT_THAT(times, testing::Each(1));
    return most;
  };
  const Packing even = pack_with_pictures(lengths, patches, kCapacity), tight = pack_best_fit(lengths, kCapacity);
  EXPECT_LE(even.rows(), tight.rows() * 102 / 100);
  const int64_t mean = std::accumulate(patches.begin(), patches.end(), int64_t{0}) / even.rows();
  EXPECT_LE(busiest(even), mean + int64_t{5} * 1024);  // within the smallest picture
  EXPECT_GT(busiest(tight), busiest(even));
  EXPECT_EQ(pack_with_pictures(lengths, std::vector<int64_t>(lengths.size()), kCapacity).pieces, tight.pieces);
}

}  // namespace
}  // namespace longhaul::data
