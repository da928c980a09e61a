#include "longhaul/cluster/cluster.hpp"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <thread>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"

#include "cluster/process.hpp"
#include "cluster/resources.hpp"
#include "cluster/slurm.hpp"

namespace longhaul::cluster {
namespace {

[[noreturn]] void abort_job(const std::string& message) {
  std::fflush(stdout);
  print_error(str(this_rank(), ": ", message));
  int size = 1;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size > 1) MPI_Abort(MPI_COMM_WORLD, static_cast<int>(ExitCode::failed));
  std::_Exit(static_cast<int>(ExitCode::failed));
}

void on_mpi_error(MPI_Comm* /*comm*/, int* code, ...) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(*code, text.data(), &length);
  const std::string operation = awaited_operation();
  abort_job(str(operation.empty() ? "an MPI call" : operation, " failed: ", text.data()));
}

bool has_launcher() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

// A lone rank has no use for a daemon or the network, and probing for them is slow and noisy.
void keep_mpi_local() {
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self", 0);
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
}

// Open MPI looks for its plugins and messages where it was built. An install may bring its own copy, and srun, unlike
// that copy's mpirun, does not say where it is.
void locate_bundled_mpi() {
  std::error_code ignored;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const std::filesystem::path bundle = program.parent_path().parent_path() / "lib/longhaul";
  if (!std::filesystem::exists(bundle / "share/openmpi", ignored)) return;
  for (const char* name : {"OPAL_PREFIX", "PRTE_PREFIX", "PMIX_PREFIX"}) setenv(name, bundle.c_str(), 1);
}

[[noreturn]] void refuse_unconnected_tasks(int64_t tasks, int ranks) {
  if (environment_number("SLURM_PROCID") > 0) {  // leave the message to the first task, and the time to print it
    log::mute(true);
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
  refuse("srun started ", tasks, " tasks, but MPI connects only ", counted(ranks, "rank"),
         ", so each task would run alone. Pass --mpi=pmix to srun (see `srun --mpi=list`), or launch with mpirun");
}

class MpiLifetime {
 public:
  MpiLifetime() {
    const int64_t tasks = srun_task_count().value_or(1);
    if (!has_launcher()) {
      if (tasks > 1) refuse_unconnected_tasks(tasks, 1);
      keep_mpi_local();
    }
    locate_bundled_mpi();
    setenv("OMPI_MCA_osc", "^ucx", 0);  // windows are only ever shared memory, and UCX prints errors when offered one
    int provided = 0, rank = 0, size = 1;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    restore_stop_handlers();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    set_world_rank(rank);
    log::mute(rank != 0);
    if (provided < MPI_THREAD_FUNNELED) abort_job("this MPI library was built without support for threads");
    if (size < tasks) {
      MPI_Finalize();
      refuse_unconnected_tasks(tasks, size);
    }

    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_Comm_create_errhandler(on_mpi_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);  // every group inherits it
    MPI_Errhandler_free(&handler);
  }
  MpiLifetime(const MpiLifetime&) = delete;
  MpiLifetime& operator=(const MpiLifetime&) = delete;

  ~MpiLifetime() {
    if (std::uncaught_exceptions() > 0) return;
    std::fflush(stdout);  // once one rank has exited with a code other than 0, the launcher kills the rest
    MPI_Finalize();
  }
};

Communicator ranks_sharing_memory() {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  return Communicator(MPI_Comm_c2f(node));
}

int count_nodes(const Communicator& world, const Communicator& node) {
  double leaders = node.is_root() ? 1 : 0;
  world.sum("counting the nodes", {&leaders, 1});
  return static_cast<int>(leaders);
}

int threads_unless_overridden(int cores) {
  const auto wanted = environment_number("OMP_NUM_THREADS");
  return wanted > 0 ? static_cast<int>(*wanted) : cores;
}

int count_threads(const Communicator& node) {
  std::vector<CpuGrant> grants;
  for (const std::string& text : node.all_gather("sharing out the cores", to_text(read_cpu_grant()))) {
    grants.push_back(cpu_grant_from_text(text));
  }
  return threads_unless_overridden(share_of_cores(grants[node.rank()], grants));
}

}  // namespace

struct Cluster::State {
  MpiLifetime mpi;
  Communicator world{MPI_Comm_c2f(MPI_COMM_WORLD)};
  Communicator node = ranks_sharing_memory();
  std::vector<std::string> hosts = world.all_gather("naming the hosts", host_name());
  int node_count = count_nodes(world, node);
  int compute_threads = count_threads(node);
};

Cluster::Cluster() : state_(std::make_unique<State>()) {}
Cluster::~Cluster() = default;

const Communicator& Cluster::world() const { return state_->world; }
const Communicator& Cluster::node() const { return state_->node; }
int Cluster::node_count() const { return state_->node_count; }
const std::string& Cluster::host(int rank) const { return state_->hosts.at(rank); }
int Cluster::compute_threads() const { return state_->compute_threads; }
void Cluster::abort(const std::string& message) const { abort_job(message); }

int usable_cores() {
  const CpuGrant grant = read_cpu_grant();
  return share_of_cores(grant, {grant});
}

int threads_when_alone() { return threads_unless_overridden(usable_cores()); }

int64_t available_host_bytes() { return read_available_bytes(); }

int64_t total_host_bytes() { return std::min(read_total_bytes(), granted_bytes().value_or(INT64_MAX)); }

}  // namespace longhaul::cluster
