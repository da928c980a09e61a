#include "train/picture_supply.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/plan/broken_pictures.hpp"

#include "base/json.hpp"

namespace longhaul::train {
namespace {

constexpr std::string_view kPicturesOperation = "reading the pictures";
constexpr int64_t kBytesAhead = int64_t{512} << 20U;
constexpr int kMostThreads = 16;

// A GPU leaves the cores idle, but for the one that drives it. On CPUs, decoding costs far less than the tower.
int threads_for(const Workload& work) {
  const int cores = cluster::usable_cores();
  return std::clamp(work.on_gpu ? cores - 1 : cores / kMostThreads, 1, kMostThreads);
}

bool has_pictures(const StepRows& rows) {
  return std::ranges::any_of(rows.sizes, [](const RowSize& size) { return size.patches > 0; });
}

}  // namespace

PictureSupply::PictureSupply(const Workload& work, const data::ModelFacts& model, cluster::Communicator ranks)
    : loader_(data::picture_decoder(work.run, model), model.pictures.value().patch, threads_for(work), kBytesAhead),
      ranks_(std::move(ranks)) {}

void PictureSupply::begin(const StepRows& rows, const Plan& plan) {
  loader_.replan();
  wanted_.clear();
  for (const StepRows* step : {&rows, rows.upcoming.get()}) {
    if (step != nullptr && has_pictures(*step)) std::ranges::move(plan(*step), std::back_inserter(wanted_));
  }
  read_ahead();
}

void PictureSupply::read_ahead() {
  for (; !wanted_.empty() && loader_.has_room(); wanted_.pop_front()) {
    for (const Picture& picture : wanted_.front()()) loader_.expect(picture);
  }
}

PictureSupply::Faults PictureSupply::share(const Faults& own) const {
  std::array count{static_cast<double>(own.size())};
  ranks_.max(kPicturesOperation, count);
  Faults all;
  if (count[0] == 0) return all;
  const std::string text = Json(own).dump(-1, ' ', false, Json::error_handler_t::replace);
  for (const std::string& of_rank : ranks_.all_gather(kPicturesOperation, text))
    all.merge(json_from(of_rank).get<Faults>());
  return all;
}

void PictureSupply::name(const Picture& picture, const std::string& fault) {
  const std::string message = printable_line(str(picture.record, ": ", fault));
  if (named_.insert(message).second) log::warn(message, "; the record's targets are masked");
}

StepRows PictureSupply::without(const StepRows& rows, const Faults& faults) {
  const auto is_broken = [&](const Picture& picture) {
    const auto fault = faults.find(data::identity_of(picture));
    if (fault != faults.end()) name(picture, fault->second);
    return fault != faults.end();
  };
  StepRows sound = rows;
  sound.reference.clear();
  std::map<int64_t, std::vector<bool>> masks;  // by row
  size_t document = 0;
  for (int64_t index = 0; index < std::ssize(rows.sizes); ++index) {
    std::vector<bool> mask(2 * rows.sizes[index].pairs);
    if (rows.sizes[index].patches > 0) {
      const Row row = rows.read(index);
      mask = documents_with(row, [&](const Picture& picture, size_t holder) {
        if (rows.reference.empty() || rows.reference[document + holder] != kUnscored) return is_broken(picture);
        name(picture, "the reference found a picture broken, and so has no score for it");
        return true;
      });
      if (std::ranges::count(mask, true) > 0) sound.sizes[index] = size_of(masked(row, masks[index] = mask));
    }
    for (size_t at = 0; !rows.reference.empty() && at < mask.size(); ++at, ++document) {
      if (!mask[at]) sound.reference.push_back(rows.reference[document]);
    }
  }
  sound.read = [read = rows.read, masks = std::move(masks)](int64_t index) {
    const auto mask = masks.find(index);
    return mask == masks.end() ? read(index) : masked(read(index), mask->second);
  };
  return sound;
}

double PictureSupply::run(const StepRows& rows, const Plan& plan, const Work& work) {
  StepRows sound = rows;
  sound.patches = [this](const Picture& picture) {
    std::shared_ptr<const Patches> patches = loader_.take(picture);
    read_ahead();
    return patches;
  };
  begin(sound, plan);
  if (!has_pictures(sound)) {
    work(sound);
    return 0;
  }
  double waited = 0;
  for (Faults faults = share(loader_.broken(true));; faults = share(loader_.broken(false))) {
    if (!faults.empty() || std::ranges::count(sound.reference, kUnscored) > 0) {
      sound = without(sound, faults);
      begin(sound, plan);
    }
    if (!work(sound)) return waited;
    const bool has_met_broken = !loader_.broken(false).empty();
    std::array outcome{loader_.waited_seconds(), loader_.failure() ? 1.0 : 0.0, has_met_broken ? 1.0 : 0.0};
    ranks_.max(kPicturesOperation, outcome);
    waited += outcome[0];
    if (outcome[1] > 0) {
      cluster::agree(ranks_, kPicturesOperation, [&] {
        if (loader_.failure()) std::rethrow_exception(loader_.failure());
      });
    }
    if (outcome[2] == 0) return waited;
  }
}

}  // namespace longhaul::train
