#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/checkpoint/checkpoint.hpp"

#include "app/arguments.hpp"

namespace longhaul::app {

ExitCode verify(CommandLine line) {  // NOLINT(performance-unnecessary-value-param): the table's signature
  const checkpoint::Checkpoint checkpoint(only_checkpoint(line, "verify CHECKPOINT"));
  checkpoint.verify();
  const checkpoint::Manifest& manifest = checkpoint.manifest();
  std::cout << printable_line(checkpoint.directory().string()) << " is sound: step " << manifest.progress.step << ", "
            << counted(std::ssize(manifest.tensors), "tensor") << ", "
            << (manifest.has_optimizer ? "resumable" : "weights only") << ", "
            << format_bytes(static_cast<double>(checkpoint.bytes())) << '\n';
  return ExitCode::finished;
}

}  // namespace longhaul::app
