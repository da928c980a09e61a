#pragma once

#include "longhaul/base/error.hpp"
#include "longhaul/cluster/cluster.hpp"
#include "longhaul/config/run_config.hpp"

// One function and one file a command. Those that take the cluster are collective, and throw what all ranks know as
// cluster::Agreed. The others run in a single process, without MPI.
namespace longhaul::app {

ExitCode train(CommandLine line, const cluster::Cluster& cluster);
ExitCode eval(CommandLine line, const cluster::Cluster& cluster);
ExitCode plan(CommandLine line, const cluster::Cluster& cluster);
ExitCode selftest(CommandLine line, const cluster::Cluster& cluster);
ExitCode generate(CommandLine line);
bool generates_for_records(const CommandLine& line);  // then the command is the next function
ExitCode generate_for_records(CommandLine line, const cluster::Cluster& cluster);

ExitCode sweep(CommandLine line);
ExitCode fetch(CommandLine line);
ExitCode prepare(CommandLine line, const cluster::Cluster& cluster);
ExitCode encode(CommandLine line);

ExitCode export_checkpoint(CommandLine line);
ExitCode verify(CommandLine line);
ExitCode status(CommandLine line);
ExitCode write_report(CommandLine line);
ExitCode stop(CommandLine line);
ExitCode postmortem(CommandLine line);

}  // namespace longhaul::app
