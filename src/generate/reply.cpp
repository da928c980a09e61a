#include "longhaul/generate/reply.hpp"

#include "longhaul/base/terminal.hpp"
#include "longhaul/cluster/cluster.hpp"
#include "longhaul/data/picture_loader.hpp"
#include "longhaul/data/record_encoder.hpp"
#include "longhaul/generate/predictor.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/weights/initial.hpp"

#include "generate/habits.hpp"
#include "generate/sight.hpp"

namespace longhaul::generate {
namespace {

// A token's text depends on its neighbours, and a character can take several tokens. So the whole reply is decoded each
// time, and an unfinished character is held back.
class ReplyText {
 public:
  ReplyText(const text::Tokenizer& tokenizer, std::ostream& out) : tokenizer_(tokenizer), out_(out) {}

  void add(int32_t token) {
    if (tokenizer_.is_special(token)) return;
    tokens_.push_back(token);
    const std::string text = tokenizer_.decode(tokens_);
    if (!text.ends_with("\uFFFD")) write(text);
  }

  void finish() { write(tokenizer_.decode(tokens_) + '\n'); }

 private:
  void write(std::string_view text) {
    if (text.size() <= written_) return;
    out_ << printable(text.substr(written_)) << std::flush;
    written_ = text.size();
  }

  const text::Tokenizer& tokenizer_;
  std::ostream& out_;
  std::vector<int32_t> tokens_;
  size_t written_ = 0;
};

Sampling sampling_of(const Request& request, const Sampling& usual, int64_t seed) {
  return {request.repetition_penalty.value_or(usual.repetition_penalty), request.temperature,
          request.top_k.value_or(usual.top_k), request.top_p.value_or(usual.top_p), seed};
}

}  // namespace

bool write_reply(const RunConfig& config, const Request& request, std::ostream& out) {
  Workload work{weights::resolve_adapter_base(weights::as_it_was_trained(config))};
  const RunConfig& run = work.run;
  const std::filesystem::path directory = io::find_model(run.model);
  work.model = load_model_spec(directory, run);
  const auto device = kernels::open_device({run.device, 0, cluster::threads_when_alone()});
  work.on_gpu = device->place().is_cuda();
  const weights::InitialWeights weights =
      weights::open_merged_weights(directory, work.model, run, work.bfloat16() ? "bfloat16" : "float32");
  weights.drop_flawed_tower(work.model);

  const data::ModelFacts facts = data::facts_of(work.model, directory, work.model.max_positions);
  const data::RecordEncoder encoder(run, facts);
  const data::Sample prompt = encoder.encode_prompt(request.prompt, request.images);
  std::vector<int32_t> history = prompt.tokens;
  const std::filesystem::path adapter = run.adapters.empty() ? "" : run.adapters.front();
  Habits habits = read_habits(!adapter.empty() && exists(adapter / "generation_config.json") ? adapter : directory);
  const data::RecordKind kind = run.use_chat_template ? data::RecordKind::chat : data::RecordKind::text;
  for (const int32_t stop : encoder.stop_tokens(kind)) habits.stop_tokens.insert(stop);
  const Sampling sampling = sampling_of(request, habits.sampling, run.seed);

  const at::ScalarType type = work.bfloat16() ? at::kBFloat16 : at::kFloat;
  std::shared_ptr<const Sight> sight;
  if (!prompt.pictures.empty()) {
    const auto patches = [decode = data::picture_decoder(run, facts)](const Picture& picture) {
      return std::make_shared<const Patches>(decode(picture));
    };
    sight = std::make_shared<const Sight>(work.model, weights.source, *device, type, prompt.tokens, prompt.pictures,
                                          patches);
  }
  Predictor predictor(work.model, weights.source, *device, type);
  predictor.see(sight);

  ReplyText reply(encoder.tokenizer(), out);
  bool ended = false;
  for (int64_t made = 0; made < request.max_new_tokens && !ended; ++made) {
    const std::span<const int32_t> unseen = std::span(history).last(made == 0 ? history.size() : 1);
    history.push_back(choose_token(predictor.append(unseen), history, sampling));
    ended = habits.stop_tokens.contains(history.back());
    if (!ended) reply.add(history.back());
  }
  reply.finish();
  return ended;
}

}  // namespace longhaul::generate
