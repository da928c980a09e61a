#include "longhaul/store/export.hpp"

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"

#include "app/arguments.hpp"

namespace longhaul::app {

ExitCode export_checkpoint(CommandLine line) {
  namespace fs = std::filesystem;
  constexpr std::string_view usage = "export CHECKPOINT --to DIR [--max_shard_size SIZE] [--torch_dtype TYPE]";
  const auto to_flag = line.flags.extract("to");
  const std::optional<std::string> shard_size = line.take("max_shard_size");
  const int64_t max_shard_size =
      shard_size ? parse_bytes("max_shard_size", *shard_size) : default_config().max_shard_size;
  const std::optional<std::string> dtype = line.take("torch_dtype");
  if (dtype && dtype != "float32" && dtype != "bfloat16" && dtype != "float16") {
    refuse("--torch_dtype must be float32, bfloat16 or float16, not ", *dtype);
  }
  const fs::path source = only_checkpoint(line, usage);
  if (to_flag.empty() || to_flag.mapped().empty() || to_flag.mapped()[0].empty()) {
    refuse("--to needs a directory; usage: longhaul ", usage);
  }
  const fs::path to = to_flag.mapped()[0];
  if (fs::exists(to) && !(fs::is_directory(to) && fs::is_empty(to))) {
    refuse("--to: ", to.string(), " exists and is not an empty directory; name a new one");
  }

  const store::Checkpoint checkpoint(source);
  checkpoint.verify();
  store::export_model(checkpoint, to, max_shard_size, dtype);
  log::info("the model of step ", checkpoint.manifest().progress.step, " is in ", to.string());
  return ExitCode::finished;
}

}  // namespace longhaul::app
