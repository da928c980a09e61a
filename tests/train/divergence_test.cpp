// Distillation's loss and gradient against autograd, on any number of tensor ranks.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include "longhaul/base/text.hpp"
#include "longhaul/objective/distillation.hpp"

#include "train/layouts.hpp"

namespace longhaul::train {
namespace {

using at::Tensor;

constexpr int64_t kVocabulary = 101, kSharedTokens = 70;  // the fourth of four tensor ranks has none of those

// A model's last norm and head, with their input. A tensor rank is handed its share of them.
struct Head {
  Head(int64_t hidden_size, double scale, double cap, at::Generator& generator)
      : model(trial_model(str(R"({"tie_word_embeddings": false, "hidden_size": )", hidden_size, '}'))),
        input(at::randn({kTokens, hidden_size}, generator, at::kDouble)),
        gain(at::randn({hidden_size}, generator, at::kDouble)),
        table(at::randn({kVocabulary, hidden_size}, generator, at::kDouble)) {
    model.head.scale = scale;
    model.head.cap = cap;
  }

  Tensor logits(const Tensor& of_input, const Tensor& of_table) const {
    const Tensor normed = of_input / (of_input.square().mean(1, true) + model.head.norm.epsilon).sqrt() * gain;
    const Tensor scaled = normed.mm(of_table.t()) * model.head.scale;
    return model.head.cap == 0 ? scaled : (scaled / model.head.cap).tanh() * model.head.cap;
  }

  static constexpr int64_t kTokens = 24;
  ModelSpec model;
  Tensor input, gain, table;
};

struct HeadShare {
  HeadShare(const Head& head, const nn::TensorSplit& split, at::ScalarType type)
      : decoder(head.model, {.is_first = false}, {.rank = split.rank(), .size = split.size()}),
        rows(decoder.params.head_table.rows),
        norm{{.value = head.gain.to(type), .grad = at::zeros(head.gain.sizes(), type)}},
        table{{.value = head.table.narrow(0, rows.first, rows.count).to(type),
               .grad = at::zeros({rows.count, head.table.size(1)}, type)}},
        input(head.input.chunk(split.size())[split.rank()].to(type)) {}

  nn::Decoder decoder;
  Share rows;
  nn::Params norm, table;
  Tensor input;
};

struct Outcome {
  double loss = 0;
  Tensor grad_input, grad_table;
};

class Divergences : public Layouts {
 protected:
  Divergences() {
    Row row{.document_lengths = {Head::kTokens}};
    for (int32_t token = 0; token < Head::kTokens; ++token) {
      row.tokens.push_back(token);
      row.labels.push_back(token % 5 == 0 ? kNoLabel : token * 17 % kVocabulary);
      row.weights.push_back(static_cast<float>(token % 4));
    }
    shard = shard_tokens({row}, {}, 0, 0.125);
    // Each of the teacher's logits is that of ten tokens, on several tensor ranks, however a product rounds.
    taught.table = at::eye(7, taught.table.size(1), at::kDouble).repeat({15, 1}).narrow(0, 0, kVocabulary);
  }

  Outcome by_autograd(const RunConfig& run) const {
    const nn::MicroBatch batch(shard, {}, device, at::kDouble);
    const Tensor input = student.input.clone().requires_grad_(), table = student.table.clone().requires_grad_();
    const Tensor all = student.logits(input, table).index_select(0, batch.labelled);
    const Tensor teachers =
        taught.logits(taught.input, taught.table.narrow(0, 0, kSharedTokens)).index_select(0, batch.labelled);
    const Tensor kept = teachers.argsort(true, 1, true).slice(1, 0, run.gkd_logits_topk.value_or(kSharedTokens));
    const Tensor log_p = (teachers.gather(1, kept) / run.temperature).log_softmax(1), p = log_p.exp();
    const Tensor log_q = (all.gather(1, kept) / run.temperature).log_softmax(1), q = log_q.exp();
    const double beta = *run.beta;
    const Tensor log_m = (beta * p + (1 - beta) * q).log();
    const Tensor terms = beta == 0   ? p * (log_p - log_q)
                         : beta == 1 ? q * (log_q - log_p)
                                     : beta * p * (log_p - log_m) + (1 - beta) * q * (log_q - log_m);
    const Tensor surprises = -all.log_softmax(1).gather(1, batch.targets.unsqueeze(1)).squeeze(1);
    const Tensor loss = ((terms.sum(1) + run.sft_alpha * surprises) * batch.weights).sum();
    loss.backward();
    return {.loss = loss.item<double>(), .grad_input = input.grad(), .grad_table = table.grad()};
  }

  void expect_as_autograd(const RunConfig& run, comm::Group& ranks, const kernels::Device& on, at::ScalarType type,
                          double tolerance) {
    SCOPED_TRACE(longhaul::str("beta ", *run.beta, ", top ", run.gkd_logits_topk.value_or(0), ", sft_alpha ",
                               run.sft_alpha, ", ", ranks.size(), " ranks, ", type));
    const parallel::GroupSplit split(ranks);
    const nn::MicroBatch batch(shard, {}, on, type);
    nn::LocalAttention attention(on, shard.spans);
    nn::LocalDeltaNet delta_net(on, shard.spans);
    nn::Carried carried;
    const nn::Context context{.kernels = on.kernels(),
                              .split = split,
                              .attention = attention,
                              .delta_net = delta_net,
                              .batch = batch,
                              .carried = carried,
                              .loss_chunk_tokens = 11};
    const HeadShare own(student, split, type), other(taught, split, type);
    objective::Distillation distillation(run, kSharedTokens, [&](int64_t, const auto& use) {
      use({*other.decoder.head, context, other.norm, other.table, other.input, false});
    });
    const Outcome wanted = by_autograd(run);
    const auto error = [](const Tensor& got, const Tensor& whole, const Tensor& part) {
      return ((got - part).norm() / whole.norm()).item<double>();
    };
    for (const bool trains : {false, true}) {
      const nn::Totals totals(distillation.metrics(), on.place());
      const nn::HeadPass head(*own.decoder.head, context, own.norm, own.table, own.input, trains);
      distillation.run(0, head, totals);
      EXPECT_NEAR(totals.values()[nn::Totals::kLoss].item<double>(), split.rank() == 0 ? wanted.loss : 0,
                  tolerance * wanted.loss);
      if (!trains) continue;
      EXPECT_LE(error(head.input_gradient(), wanted.grad_input, wanted.grad_input.chunk(split.size())[split.rank()]),
                tolerance);
      EXPECT_LE(
          error(own.table[0].grad, wanted.grad_table, wanted.grad_table.narrow(0, own.rows.first, own.rows.count)),
          tolerance);
    }
  }

  void check_all(const kernels::Device& on, at::ScalarType type, double tolerance) {
    const auto one = mpi->make_group(world.split(world.rank(), 0), "alone"), all = mpi->make_group(world, "tensor");
    RunConfig run = trial_config();
    run.temperature = 1.7;
    for (const double beta : {0.0, 0.3, 1.0}) {
      for (const int64_t top : {0, 13, 45}) {  // more than a tensor rank has, too
        run.beta = beta;
        run.gkd_logits_topk = top > 0 ? std::optional(top) : std::nullopt;
        run.sft_alpha = (top == 13) == (beta == 0) ? 0.4 : 0;
        for (comm::Group* ranks : {one.get(), all.get()}) expect_as_autograd(run, *ranks, on, type, tolerance);
      }
    }
  }

  at::Generator generator = at::detail::createCPUGenerator(11);
  Head student{12, 0.6, 5, generator}, taught{20, 1.5, 0, generator};
  TokenShard shard;
};

TEST_F(Divergences, EqualAutogradInFloat64) {
  check_all(device, at::kDouble, 1e-10);
  student.model.head.cap = 0;
  taught.model.head.cap = 2;
  check_all(device, at::kDouble, 1e-10);
}

TEST_F(Divergences, TheFusedKernelsEqualItInFloat32) {
  check_all(device, at::kFloat, 2e-5);
  check_all(EmulatedGpu(), at::kFloat, 2e-5);
}

TEST_F(Divergences, StayFiniteWhereEitherModelIsSureOfAnotherToken) {
  student.model.head.cap = 0;
  student.model.head.scale = 12;
  taught.model.head.scale = 60;
  check_all(device, at::kFloat, 1e-4);
  check_all(EmulatedGpu(), at::kFloat, 1e-4);
}

}  // namespace
}  // namespace longhaul::train
