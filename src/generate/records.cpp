#include "longhaul/generate/records.hpp"

#include <algorithm>
#include <array>
#include <iostream>
#include <list>
#include <sstream>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/question.hpp"
#include "longhaul/io/files.hpp"

#include "base/paths.hpp"
#include "base/utf8.hpp"
#include "data/records/fields.hpp"

namespace longhaul::generate {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
constexpr int64_t kBatchesInARound = 8;       // after which the ranks meet, and the lines are written
constexpr int64_t kMostTokensHeld = 1 << 16;  // by a batch's caches, unless one reply alone needs more
constexpr std::string_view kGathering = "gathering the replies";

// One of this rank's records.
struct Task {
  int64_t index = 0;                       // among all records
  Json fields;                             // of its line
  std::optional<data::Question> question;  // unless it is bad, or has been answered
};

std::string place_of(const Json& fields) { return str(fields["file"].get<std::string>(), ':', fields["line"].dump()); }

void set_error(const data::BadRecord& bad, const RunConfig& config, Json& fields) {
  const std::string error = with_replacement_characters(str(bad.reason(), ": ", bad.what()));
  if (config.strict) refuse(place_of(fields), ": ", error);
  fields["response"] = nullptr;
  fields["error"] = error;
}

struct Share {
  std::vector<Task> tasks;
  int64_t records = 0, bad = 0;  // of all ranks, and of this one
  std::string first_error;
};

Share read_share(const Replier& replier, const cluster::Communicator& ranks) {
  Share share;
  data::for_each_record(replier.config(), data::Split::validation, [&](const data::RawRecord& raw) {
    const int64_t index = share.records++;
    if (index % ranks.size() != ranks.rank()) return;
    Task& task = share.tasks.emplace_back();
    task.index = index;
    task.fields = {{"file", with_replacement_characters(raw.file->string())}, {"line", raw.line}};
    try {
      task.question = data::question_of(raw, replier.encoder());
      task.fields.update(*std::exchange(task.question->fields, {}));
    } catch (const data::BadRecord& bad) {
      set_error(bad, replier.config(), task.fields);
      if (share.bad++ == 0)
        share.first_error = str(place_of(task.fields), ": ", task.fields["error"].get<std::string>());
    } catch (const InputError& error) {
      refuse(place_of(task.fields), ": ", error.what());
    }
  });
  return share;
}

void check_shares(const Share& share, const RunConfig& config, const cluster::Communicator& ranks) {
  const auto records = static_cast<double>(share.records);
  std::array bad{static_cast<double>(share.bad)};
  std::array most{records};
  ranks.sum("counting the records", bad);
  ranks.max("counting the records", most);
  std::string example;
  for (const std::string& error : ranks.all_gather("counting the records", share.first_error)) {
    if (example.empty()) example = error;
  }
  const std::string problem = str(with_commas(static_cast<int64_t>(bad[0])), " of ", counted(share.records, "record"),
                                  " cannot be answered, such as ", example);
  cluster::agree(ranks, "counting the records", [&] {
    if (most[0] != records) refuse("the ranks see different records; put the files where all nodes share them");
    if (share.records == 0) refuse("there is no record to answer");
    if (bad[0] > config.max_dropped_share * records) refuse(problem, ". Mend them, or raise max_dropped_share");
  });
  if (bad[0] > 0) log::warn(problem);
}

void add_reply(const Reply& reply, const Replier& replier, Json& fields) {
  const std::string plain = replier.plain_text(reply.tokens()), raw = replier.raw_text(reply.tokens());
  fields["response"] = plain;
  if (raw != plain) fields["raw_response"] = raw;
  fields["finish_reason"] = reply.end == Reply::End::stop ? "stop" : "length";
  fields["prompt_tokens"] = reply.prompt_tokens;
  fields["completion_tokens"] = reply.tokens().size();
}

// A reply that ends makes room for the next at once.
void answer(std::span<Task> tasks, int64_t batch, Replier& replier) {
  const auto tokens_for = [&](int64_t prompt) { return prompt + replier.options().max_new_tokens; };
  std::list<std::pair<Task*, Reply>> open;
  int64_t held = 0;
  for (auto next = tasks.begin(); next != tasks.end() || !open.empty();) {
    for (; next != tasks.end() && std::ssize(open) < batch; ++next) {
      if (!next->question) continue;
      const data::Question& question = *next->question;
      if (!open.empty() && held + tokens_for(question.prompt.size()) > kMostTokensHeld) break;
      try {
        const auto seed = static_cast<int64_t>(random_bits(replier.config().seed, next->index));
        open.emplace_back(&*next, replier.begin(question.prompt, question.kind, seed));
        held += tokens_for(question.prompt.size());
      } catch (const data::BadRecord& bad) {  // a picture that is broken behind its header
        set_error(bad, replier.config(), next->fields);
      }
      next->question.reset();
    }
    std::vector<Reply*> replies;
    replies.reserve(open.size());
    for (auto& [task, reply] : open) replies.push_back(&reply);
    if (!replies.empty()) replier.advance(replies);
    open.remove_if([&](const std::pair<Task*, Reply>& one) {
      if (one.second.end == Reply::End::none) return false;
      add_reply(one.second, replier, one.first->fields);
      held -= tokens_for(one.second.prompt_tokens);
      return true;
    });
  }
}

std::string take_lines(std::span<Task> tasks) {
  std::string lines;
  for (Task& task : tasks) {
    task.fields["format_version"] = kFormat;
    lines += printable_line(data::records::json_text(std::exchange(task.fields, {}))) + '\n';
  }
  return lines;
}

// The records were dealt in turn.
std::string in_order(const std::vector<std::string>& lines_of_ranks) {
  std::vector<std::istringstream> ranks(lines_of_ranks.begin(), lines_of_ranks.end());
  std::string all, line;
  for (size_t turn = 0; std::getline(ranks[turn % ranks.size()], line); ++turn) all += line + '\n';
  return all;
}

// A file has its name only once it is whole.
class Output {
 public:
  explicit Output(std::optional<fs::path> to) : to_(std::move(to)) {
    if (!to_) return;
    if (is_present(*to_)) refuse("--to: ", to_->string(), " exists; remove it, or name a new file");
    try {
      partial_.emplace(to_->string() + ".partial", io::File::Mode::replace);
    } catch (const std::system_error& error) {
      refuse_file(error.code().value(), "--to: ", error.what());
    }
  }

  void write(const std::string& lines) {
    if (partial_)
      return partial_->write(std::exchange(end_, end_ + std::ssize(lines)), lines.data(), std::ssize(lines));
    if (!(std::cout << lines << std::flush)) fail("cannot write to standard output");
  }

  void finish() {
    if (!partial_) return;
    const fs::path written = partial_->path();
    partial_->finish();
    io::publish(written, *to_);
  }

 private:
  std::optional<fs::path> to_;
  std::optional<io::File> partial_;
  int64_t end_ = 0;
};

}  // namespace

void answer_records(Replier& replier, int64_t batch, const std::optional<fs::path>& to,
                    const cluster::Communicator& ranks) {
  Share share;
  cluster::agree(ranks, "reading the records", [&] { share = read_share(replier, ranks); });
  check_shares(share, replier.config(), ranks);
  std::optional<Output> output;
  cluster::agree(ranks, "opening the output", [&] {
    if (ranks.is_root()) output.emplace(to);
  });
  cluster::agree(ranks, "loading the weights", [&] { replier.load(); });

  const Stopwatch watch;
  std::span<Task> left = share.tasks;
  for (int64_t done = 0; done < share.records;) {
    const std::span<Task> round = left.first(std::min(std::ssize(left), batch * kBatchesInARound));
    left = left.subspan(round.size());
    std::string lines;
    cluster::agree(ranks, "generating", [&] {
      answer(round, batch, replier);
      lines = take_lines(round);
    });
    const std::vector<std::string> gathered = ranks.all_gather(kGathering, lines);
    done = std::min(share.records, done + batch * kBatchesInARound * ranks.size());
    cluster::agree(ranks, "writing the replies", [&] {
      if (output) output->write(in_order(gathered));
      if (output && done == share.records) output->finish();
    });
    log::info("answered ", with_commas(done), " of ", counted(share.records, "record"), " in ",
              format_duration(watch.seconds()));
  }
}

}  // namespace longhaul::generate
