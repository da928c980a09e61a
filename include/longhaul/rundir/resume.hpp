#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/cluster/communicator.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/rundir/run_directory.hpp"

namespace longhaul::rundir {

// Collective, with a few file-system calls a rank. It checks sizes, not digests. Refuses by cluster::Agreed.
std::unique_ptr<checkpoint::Checkpoint> open_checkpoint(const std::filesystem::path& directory,
                                                        const cluster::Communicator& ranks);

// The verified checkpoint that this launch continues from; null to start fresh. Collective; refuses by cluster::Agreed.
// It has the optimizer's state, unless nothing is left to train: a weights-only one serves if `ends_run` says so of it,
// and a finished run with nothing better gives its newest, so that the caller can still compare it with the config.
std::unique_ptr<checkpoint::Checkpoint> find_checkpoint(
    const RunConfig& config, const RunDirectory& run, const cluster::Communicator& ranks,
    const std::function<bool(const checkpoint::Manifest&)>& ends_run = nullptr);

// The verified checkpoint of the best evaluation or, if that one is lost, the latest that was the best in its time.
// Null if there is none. Collective.
std::unique_ptr<checkpoint::Checkpoint> find_best_checkpoint(const RunConfig& config, const RunDirectory& run,
                                                             const checkpoint::Best& best,
                                                             const cluster::Communicator& ranks);

// Refuses, showing every difference, to continue with other defining keys or other data, but for the keys in `allowed`
// (`dataset` stands for the data). A key that is newer than `stored` is compared as with_implied_keys() gives it.
void check_same_run(const checkpoint::Manifest& stored, const std::map<std::string, std::string>& defining_keys,
                    const std::string& data_fingerprint, const std::vector<std::string>& allowed);

}  // namespace longhaul::rundir
