#include "app/plan/machine.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <regex>

#include "longhaul/cluster/cluster.hpp"
#include "longhaul/kernels/device.hpp"

#include "app/arguments.hpp"
#include "cluster/process.hpp"

namespace longhaul::app {
namespace {

constexpr int kMostRanks = 1 << 20, kMostInTable = 16;
constexpr double kUsualGpuBytes = 80e9;

// As the batch scripts ask.
constexpr int kUsualGpusPerNode = 8, kUsualCpuRanksPerNode = 2;
constexpr double kUsualTimeLimit = 4 * 3600;

std::smatch match(const std::string& text, const char* form) {
  constexpr size_t kLongest = 64;  // std::regex recurses for each letter
  std::smatch parts;
  if (text.size() <= kLongest) std::regex_match(text, parts, std::regex(form));
  return parts;
}

double number_in(const std::ssub_match& part) { return part.matched ? std::stod(part) : 0; }

std::pair<int, int> parse_nodes(const std::string& text) {
  const std::smatch parts = match(text, R"((\d{1,7})(?:-(\d{1,7}))?)");
  if (!parts.empty()) {
    const int fewest = std::stoi(parts[1]), most = parts[2].matched ? std::stoi(parts[2]) : fewest;
    if (fewest >= 1 && fewest <= most) return {fewest, most};
  }
  refuse("--nodes must be a count or a rising range, such as 4 or 2-8, not ", text);
}

// As sbatch reads it: a lone number is minutes, and after days the first is hours.
double parse_time(const std::string& text) {
  const std::smatch parts = match(text, R"((?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?)");
  double seconds = 0;
  if (!parts.empty()) {
    const double unit = parts[1].matched || parts[4].matched ? 3600 : 60;
    seconds =
        number_in(parts[1]) * 86400 + (number_in(parts[2]) + number_in(parts[3]) / 60) * unit + number_in(parts[4]);
  }
  if (seconds <= 0) refuse("--time must be as for sbatch, such as 90 (minutes), 4:00:00 or 2-12, not ", text);
  return seconds;
}

double parse_rate(const std::string& text) {
  const std::smatch parts = match(text, R"((\d+(?:\.\d+)?) ?([MGT])(?:(B)|b|bit)(?:/s|ps)?)");
  if (parts.empty() || number_in(parts[1]) <= 0) {
    refuse("--network must be a node's rate in bits or bytes, such as 400Gb/s or 50GB/s, not ", text);
  }
  const double unit = parts[2] == "M" ? 1e6 : parts[2] == "G" ? 1e9 : 1e12;
  return number_in(parts[1]) * unit / (parts[3].matched ? 1 : 8);
}

// Slurm's 512G is in powers of two.
std::optional<double> take_bytes(CommandLine& line, const std::string& name) {
  const std::optional<std::string> text = line.take(name);
  if (!text) return std::nullopt;
  return static_cast<double>(parse_bytes("--" + name, *text + (match(*text, R"(\d+[KMGT])").empty() ? "" : "iB")));
}

const GpuModel* parse_gpu(const std::string& name) {
  if (const GpuModel* model = find_gpu_model(name)) return model;
  std::vector<std::string_view> names;
  for (const GpuModel& model : gpu_models()) names.push_back(model.name);
  refuse("--gpu must be one of ", join(names), ", not ", name, ". For another, give the nearest and its --gpu_memory");
}

bool is_cpu(const std::string& device_name) { return device_name.starts_with("CPU"); }

bool plans_for_gpus(const MachineFlags& flags, const RunConfig& run, const std::string& last_device) {
  if (flags.gpu != nullptr || flags.gpu_memory || flags.gpus_per_node) return true;
  if (run.device != "auto") return run.device == "cuda";
  if (!last_device.empty()) return !is_cpu(last_device);
  return !flags.ranks_per_node && (flags.most_nodes > 0 || kernels::built_with_cuda());
}

}  // namespace

MachineFlags::MachineFlags(CommandLine& line)
    : ranks(take_number(line, "ranks", 1, kMostRanks)),
      gpus_per_node(take_number(line, "gpus_per_node", 1, kMostRanks)),
      ranks_per_node(take_number(line, "ranks_per_node", 1, kMostRanks)),
      gpu_memory(take_bytes(line, "gpu_memory")),
      host_memory(take_bytes(line, "host_memory")),
      time_limit(kUsualTimeLimit) {
  if (const auto text = line.take("nodes")) std::tie(fewest_nodes, most_nodes) = parse_nodes(*text);
  if (const auto text = line.take("gpu")) gpu = parse_gpu(*text);
  if (const auto text = line.take("network")) network = parse_rate(*text);
  if (const auto text = line.take("time")) time_limit = parse_time(*text);
  if (!ranks && most_nodes == 0)
    refuse("plan needs --nodes N, or a range such as 2-8; or --ranks N, the number of GPUs or CPU ranks");
  if (gpus_per_node && ranks_per_node) refuse("give --gpus_per_node for GPUs, or --ranks_per_node for CPUs, not both");
  if (ranks && fewest_nodes != most_nodes) refuse("a range of --nodes sets the ranks, so leave out --ranks");
}

// Of a long range: its ends, and the powers of two with the counts halfway between them.
std::vector<int> MachineFlags::rank_counts(int per_node) const {
  const int64_t most = int64_t{most_nodes} * per_node;
  if (ranks && most_nodes > 0 && most != *ranks) {
    refuse("--ranks ", *ranks, " is not ", counted(most_nodes, "node"), " of ", per_node,
           "; leave out --ranks or --nodes");
  }
  if (ranks) return {*ranks};
  if (most > kMostRanks) refuse("--nodes makes ", with_commas(most), " ranks; the limit is ", with_commas(kMostRanks));
  std::vector<int> counts;
  for (int nodes = fewest_nodes; nodes <= most_nodes; ++nodes) {
    const auto count = static_cast<unsigned>(nodes);
    const bool is_round = count >> std::countr_zero(count) <= 3;
    if (most_nodes - fewest_nodes < kMostInTable || is_round || nodes == fewest_nodes || nodes == most_nodes) {
      counts.push_back(nodes * per_node);
    }
  }
  return counts;
}

Machine::Machine(const MachineFlags& flags, const RunConfig& run, const std::string& last_device) : flags_(flags) {
  if (plans_for_gpus(flags, run, last_device)) {
    const GpuModel* named = flags.gpu != nullptr ? flags.gpu : find_gpu_model(last_device);
    gpu_ = named != nullptr ? named : &usual_gpu_model();
    gpu_memory_ = flags.gpu_memory.value_or(named != nullptr ? named->memory : kUsualGpuBytes);
    if (run.fp8_format != "none" && !gpu_->has_fp8) {
      refuse("fp8_format: an ", gpu_->name, " has no FP8 products; remove the key, or plan for another --gpu");
    }
  }
  if (run.device_memory && !flags.gpu_memory) device_memory_ = static_cast<double>(*run.device_memory);

  int usual = gpu_ != nullptr ? kUsualGpusPerNode : flags.ranks.value_or(kUsualCpuRanksPerNode);
  if (flags.ranks && flags.most_nodes > 0) usual = std::max(1, *flags.ranks / flags.most_nodes);
  ranks_per_node_ = flags.gpus_per_node.value_or(flags.ranks_per_node.value_or(usual));
}

MemoryBytes Machine::capacity(int ranks) const {
  const double usual =
      gpu_ != nullptr ? std::numeric_limits<double>::infinity() : static_cast<double>(cluster::total_host_bytes());
  return {.gpu = gpu_memory_, .host = flags_.host_memory.value_or(usual) / std::min(ranks, ranks_per_node_)};
}

Allocation Machine::allocation(int ranks) const {
  const int on_node = std::min(ranks, ranks_per_node_);
  const int64_t threads = cluster::environment_number("OMP_NUM_THREADS").value_or(0);
  const MemoryBytes bytes = capacity(ranks);
  Allocation allocation{.node_of_rank = fill_nodes(ranks, ranks_per_node_),
                        .on_gpu = gpu_ != nullptr,
                        .device_memory = device_memory_.value_or(gpu_ != nullptr ? bytes.gpu : bytes.host),
                        .rates = gpu_ != nullptr
                                     ? gpu_->rates
                                     : cpu_rates(threads > 0 ? static_cast<int>(threads)
                                                             : std::max(1, cluster::usable_cores() / on_node))};
  if (gpu_ == nullptr || flags_.host_memory) allocation.host_memory = bytes.host;
  if (flags_.network) allocation.rates.between_nodes = *flags_.network / on_node;
  return allocation;
}

bool Machine::is_like(const std::string& device_name) const {
  if (gpu_ == nullptr || is_cpu(device_name)) return gpu_ == nullptr && is_cpu(device_name);
  const GpuModel* model = find_gpu_model(device_name);
  return model != nullptr ? model == gpu_ : flags_.gpu == nullptr;
}

}  // namespace longhaul::app
