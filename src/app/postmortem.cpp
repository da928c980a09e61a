#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/rundir/memory_record.hpp"

#include "app/arguments.hpp"

namespace longhaul::app {

ExitCode postmortem(CommandLine line) {
  const bool is_certain = take_switch(line, "out_of_memory");
  const std::filesystem::path directory = run_argument(line, "postmortem DIR|CONFIG.yaml [--out_of_memory true]");
  if (const std::optional<std::string> reason = rundir::record_memory_kill(directory, is_certain)) {
    log::info("the latest launch was ", *reason);
  } else if (is_certain) {
    log::info("there is nothing to record: no launch has just died under a layout. If one died before it had chosen, ",
              "as in preparing its data, give the job more memory");
  } else {
    log::info("this node has no sign that the latest launch was killed for lack of memory");
  }
  return ExitCode::finished;
}

}  // namespace longhaul::app
