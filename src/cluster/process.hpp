#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// What the files of this layer share about the one process that they run in.
namespace longhaul::cluster {

// A variable of the environment, if it begins with a whole number.
std::optional<int64_t> environment_number(const char* name);

std::string host_name();
void set_world_rank(int rank);
std::string this_rank();  // "rank 3 on node07"

// One line on standard error, from any rank and thread, whether or not the log is muted.
void print_error(std::string_view message);

// The first call starts the clock. Safe before any library is initialized.
double seconds_since_start();

// Whether this signal has come since install_stop_handlers().
bool was_signalled(int signal);

// Installs the stop handlers again if they ever were.
void restore_stop_handlers();

// The operation of the outermost Waiting; empty if there is none.
std::string awaited_operation();

}  // namespace longhaul::cluster
