#include "longhaul/checkpoint/export.hpp"

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/train/finished_model.hpp"
#include "longhaul/weights/initial.hpp"

#include "app/arguments.hpp"
#include "app/named_model.hpp"

namespace longhaul::app {
namespace {

namespace fs = std::filesystem;

// The export takes the directory's place by a rename, which a mount point, for one, does not allow.
void check_replaceable(const fs::path& to) {
  if (!fs::exists(to)) return;
  if (!fs::is_directory(to) || !fs::is_empty(to)) {
    refuse("--to: ", to.string(), " exists and is not an empty directory; name a new one");
  }
  const std::string advice = str("; name a new directory in it, such as ", (to / "model").string());
  if (fs::equivalent(to, ".")) refuse("--to: ", to.string(), " is the working directory", advice);
  const fs::path resolved = fs::canonical(to), aside = io::temporary_beside(resolved);
  std::error_code error;
  fs::rename(resolved, aside, error);
  if (error) refuse("--to: ", to.string(), " cannot be replaced (", error.message(), ")", advice);
  fs::rename(aside, resolved);
}

}  // namespace

ExitCode export_checkpoint(CommandLine line) {
  constexpr std::string_view usage =
      "export RUN|CHECKPOINT|FINAL --to DIR [--max_shard_size SIZE] [--torch_dtype TYPE] [--merge_lora true] "
      "[--model BASE] [--peft_version VERSION]";
  const auto to_flag = line.flags.extract("to");
  const std::optional<std::string> shard_size = line.take("max_shard_size");
  const int64_t max_shard_size =
      shard_size ? parse_bytes("max_shard_size", *shard_size) : default_config().max_shard_size;
  const std::optional<std::string> dtype = line.take("torch_dtype");
  if (dtype && dtype != "float32" && dtype != "bfloat16" && dtype != "float16") {
    refuse("--torch_dtype must be float32, bfloat16 or float16, not ", *dtype);
  }
  const std::optional<std::string> model = line.take("model");
  const std::optional<std::string> peft_version = line.take("peft_version");
  const std::optional<checkpoint::PeftForm> form = checkpoint::peft_form_of(peft_version.value_or("0.18"));
  if (!form) refuse("--peft_version must be a version such as 0.19, not ", *peft_version);
  const bool merges = take_switch(line, "merge_lora");
  const fs::path given = only_directory(line, usage);
  if (to_flag.empty() || to_flag.mapped().empty() || to_flag.mapped()[0].empty()) {
    refuse("--to needs a directory; usage: longhaul ", usage);
  }
  const fs::path to = to_flag.mapped()[0];
  check_replaceable(to);

  const rundir::Trained trained = rundir::find_trained(given, true);
  const fs::path& source = trained.path;
  const std::optional<std::string> base = find_base(trained, model);
  const bool is_whole_model = fs::exists(source / "config.json");
  if (!trained.is_checkpoint && !is_whole_model && !base) {
    refuse("the base model of ", source.string(), " is not here; give a copy with --model");
  }
  const std::unique_ptr<const checkpoint::Checkpoint> opened =
      trained.is_checkpoint ? std::make_unique<checkpoint::Checkpoint>(source)
                            : longhaul::train::as_checkpoint(source, base, trained.manifest);
  const checkpoint::Checkpoint& checkpoint = *opened;
  const checkpoint::Manifest& manifest = checkpoint.manifest();
  const bool has_adapters = !manifest.adapter_config.empty(), gives_adapter = has_adapters && !merges;
  if (merges && !has_adapters) refuse("--merge_lora: ", source.string(), " has no adapters; leave the flag out");
  if (peft_version && !gives_adapter) refuse("--peft_version: this export is no adapter; leave the flag out");
  const bool needs_base = !gives_adapter && checkpoint::has_untrained(manifest);
  if (model && (is_whole_model || (trained.is_checkpoint && !needs_base))) {
    refuse("--model: this export reads no base model", has_adapters ? " without --merge_lora true" : "");
  }
  const checkpoint::Untrained untrained = needs_base
                                              ? weights::open_untrained(manifest, fs::canonical(source).parent_path(),
                                                                        is_whole_model ? source.string() : base)
                                              : checkpoint::Untrained();
  if (trained.is_checkpoint) checkpoint.verify();
  fs::create_directories(fs::weakly_canonical(fs::absolute(to) / ".."));
  checkpoint::export_model(checkpoint, to, max_shard_size, dtype, untrained, *form);
  log::info(gives_adapter ? "the adapter" : "the model",
            trained.is_checkpoint ? str(" of step ", manifest.progress.step) : "", " is in ", to.string());
  return ExitCode::finished;
}

}  // namespace longhaul::app
