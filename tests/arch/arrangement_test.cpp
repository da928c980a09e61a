#include "longhaul/arch/arrangement.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

namespace longhaul {
namespace {

constexpr int64_t kExperts = 11, kWidth = 3, kInputs = 37;  // more inputs than a tile of the transposition has

const TensorInfo kGateUp{"gate_up", {kExperts * 2 * kWidth, kInputs}};

float value_of(int64_t expert, int64_t half, int64_t channel, int64_t input) {
  return static_cast<float>(((expert * 2 + half) * kWidth + channel) * kInputs + input);
}

// The files as each form is defined, with the model's tensor counting up from 0.
std::map<std::string, std::vector<float>> files_in(const Arrangement& form) {
  std::map<std::string, std::vector<float>> files;
  const int64_t rows = 2 * kWidth;
  for (int64_t expert = 0; expert < kExperts; ++expert) {
    for (int64_t place = 0; place < rows * kInputs; ++place) {
      const int64_t output = form.is_transposed ? place % rows : place / kInputs;
      const int64_t input = form.is_transposed ? place / rows : place % kInputs;
      const int64_t half = form.is_interleaved ? output % 2 : output / kWidth;
      const std::string name = form.names.size() == 1 ? "all" : std::to_string(expert) + (half == 0 ? ".gate" : ".up");
      files[name].push_back(value_of(expert, half, form.is_interleaved ? output / 2 : output % kWidth, input));
    }
  }
  return files;
}

std::vector<Arrangement> all_forms() {
  std::vector<Arrangement> forms{{.names = {"*.gate", "*.up"}, .experts = kExperts}};
  for (const bool transposed : {false, true}) {
    for (const bool interleaved : {false, true}) {
      forms.push_back(
          {.names = {"all"}, .experts = kExperts, .is_transposed = transposed, .is_interleaved = interleaved});
    }
  }
  return forms;
}

TEST(Arrangement, ReadsAnyBoxFromEveryForm) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  for (const Arrangement& form : all_forms()) {
    const auto files = files_in(form);
    const auto read = [&](const std::string& name, int64_t columns, const Box& box, float* out) {
      for (int64_t at = 0; at < box.size(); ++at) {
        out[at] = files.at(name).at((box.row + at / box.columns) * columns + box.column + at % box.columns);
      }
    };
    for (int trial = 0; trial < 100; ++trial) {
      Box box{.row = below(kGateUp.shape[0]), .column = below(kInputs)};
      box.rows = below(kGateUp.shape[0] - box.row + 1);
      box.columns = below(kInputs - box.column + 1);
      std::vector<float> got(box.size()), wanted(box.size());
      for (int64_t at = 0; at < box.size(); ++at) {
        const int64_t row = box.row + at / box.columns;
        wanted[at] = static_cast<float>(row * kInputs + box.column + at % box.columns);
      }
      form.read(kGateUp, box, read, got.data());
      ASSERT_EQ(got, wanted) << form.names.size() << form.is_transposed << form.is_interleaved << ", trial " << trial;
    }
  }
}

TEST(Arrangement, GivesTheStoredTensorsBack) {
  std::vector<float> values(kGateUp.whole().size());
  std::iota(values.begin(), values.end(), 0.F);
  for (const Arrangement& form : all_forms()) {
    std::map<std::string, std::vector<float>> files;
    for (const auto& [info, box] : form.stored_tensors(kGateUp)) {
      const int64_t rows = std::min(box.rows, 2 * kWidth);
      for (int64_t row = box.row; row < box.row + box.rows; row += rows) {
        const std::vector<float> part =
            form.in_stored_order(std::span(values).subspan(row * kInputs, rows * kInputs), kInputs);
        files[info.name].insert(files[info.name].end(), part.begin(), part.end());
      }
      EXPECT_EQ(info.shape.back(), form.is_transposed ? 2 * kWidth : kInputs);
      EXPECT_EQ(info.whole().size(), box.size());
    }
    EXPECT_EQ(files, files_in(form));
  }
}

}  // namespace
}  // namespace longhaul
