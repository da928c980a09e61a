#include "longhaul/io/hdf5.hpp"

#include <hdf5.h>

#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "values go to disk as they lie in memory");

// Before main, and so before MPI starts. A parallel build that finds MPI running calls it from whichever thread came
// first, and shuts down inside MPI_Finalize; any build would shut down at exit under a thread that is still saving.
[[maybe_unused]] const bool library_started = H5dont_atexit() >= 0 && H5open() >= 0;

std::recursive_mutex library_mutex;

// Held around every call into the library.
class Inside {
 public:
  explicit Inside(const fs::path& file) : file_(file) {
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // a thread-safe build keeps this setting for each thread
  }

  // Passes on a result that isn't an error.
  template <class Result>
  Result check(Result result, std::string_view action, std::string_view name = "") const {
    if (static_cast<int64_t>(result) >= 0) return result;
    std::string cause;
    const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* out) -> herr_t {
      if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(out) = error->desc;
      return 0;
    };
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
    fail(file_.string(), ": cannot ", action, name, ": ", cause);
  }

 private:
  std::scoped_lock<std::recursive_mutex> lock_{library_mutex};
  const fs::path& file_;
};

// Any kind of HDF5 identifier.
class Id {
 public:
  explicit Id(hid_t id) : id_(id) {}
  Id(Id&& other) noexcept : id_(other.release()) {}
  Id& operator=(Id&&) = delete;
  ~Id() {
    const std::scoped_lock lock(library_mutex);
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_;
};

hid_t stored_type(ValueType type) {
  const std::array types{H5T_STD_U8LE, H5T_STD_U16LE, H5T_STD_I32LE, H5T_STD_I64LE, H5T_IEEE_F32LE, H5T_IEEE_F64LE};
  return types.at(static_cast<size_t>(type));
}

// Locks fail on some parallel file systems, and a published file never changes.
Id unlocked_access(const Inside& inside) {
  Id access(H5Pcreate(H5P_FILE_ACCESS));
  inside.check(H5Pset_file_locking(access, false, true), "turn locking off");
  return access;
}

Id create_structure(const fs::path& file, const File& memory) {
  const Inside inside(file);
  const Id access = unlocked_access(inside);
  inside.check(H5Pset_fapl_stdio(access), "pick a driver");  // the default one refuses a path that names no real file
  inside.check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18), "pick a format");  // has checksums
  return Id(inside.check(H5Fcreate(memory.path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), "create it"));
}

Id open_structure(const fs::path& file) {
  const Inside inside(file);
  return Id(inside.check(H5Fopen(file.c_str(), H5F_ACC_RDONLY, unlocked_access(inside)), "open it as HDF5"));
}

void write_attribute(const Inside& inside, hid_t root, const std::string& name, hid_t type, const void* value) {
  const Id scalar(H5Screate(H5S_SCALAR));
  const Id attribute(
      inside.check(H5Acreate2(root, name.c_str(), type, scalar, H5P_DEFAULT, H5P_DEFAULT), "create attribute ", name));
  inside.check(H5Awrite(attribute, type, value), "write attribute ", name);
}

void read_attribute(const Inside& inside, hid_t root, const std::string& name, hid_t type, void* value) {
  const Id attribute(inside.check(H5Aopen(root, name.c_str(), H5P_DEFAULT), "find attribute ", name));
  const bool single = H5Sget_simple_extent_npoints(Id(H5Aget_space(attribute))) == 1;
  inside.check(single ? H5Aread(attribute, type, value) : -1, "read one value from attribute ", name);
}

}  // namespace

Hdf5Dataset::Hdf5Dataset(std::shared_ptr<const File> file, TensorInfo info, ValueType type, int64_t offset)
    : file_(std::move(file)), info_(std::move(info)), type_(type), offset_(offset) {}

StoredMatrix Hdf5Dataset::checked(ValueType type, int64_t value_bytes, const Box& box) const {
  if (type != type_) fail(file_->path().string(), ": ", info_.name, " holds another type of value");
  if (box.size() != 0 && intersect(box, info_.whole()) != box) {
    fail(file_->path().string(), ": ", info_.name, " of shape [", join(shape()), "] has no ", box.rows, " x ",
         box.columns, " values at row ", box.row, ", column ", box.column);
  }
  return {offset_, info_.whole().columns, value_bytes};
}

// After a failed write the library can neither close a file nor forget it. So it never touches the disk: it lays the
// file out in a sparse twin in memory, with holes where the values go, and finish() copies what lies between them.
struct Hdf5Writer::State {
  std::shared_ptr<File> file;
  File memory = File::in_memory();
  Id root = create_structure(file->path(), memory);
  std::map<int64_t, int64_t> holes;  // from where to where
};

Hdf5Writer::Hdf5Writer(const fs::path& file) : state_(new State{std::make_shared<File>(file, File::Mode::replace)}) {}

Hdf5Writer::~Hdf5Writer() = default;

void Hdf5Writer::set_integer(const std::string& attribute, int64_t value) {
  const Inside inside(state_->file->path());
  write_attribute(inside, state_->root, attribute, H5T_STD_I64LE, &value);
}

Hdf5Dataset Hdf5Writer::create(const std::string& name, ValueType type, const std::vector<int64_t>& shape) {
  if (shape.empty() || shape.size() > 2) fail(name, " is neither a vector nor a matrix");
  const Inside inside(state_->file->path());
  const std::vector<hsize_t> extent(shape.begin(), shape.end());
  const Id space(
      inside.check(H5Screate_simple(static_cast<int>(extent.size()), extent.data(), nullptr), "shape ", name));
  const Id link(H5Pcreate(H5P_LINK_CREATE)), layout(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_create_intermediate_group(link, 1);
  H5Pset_alloc_time(layout, H5D_ALLOC_TIME_EARLY);
  H5Pset_fill_time(layout, H5D_FILL_TIME_NEVER);
  const Id dataset(inside.check(
      H5Dcreate2(state_->root, name.c_str(), stored_type(type), space, link, layout, H5P_DEFAULT), "create ", name));

  const auto bytes = static_cast<int64_t>(H5Dget_storage_size(dataset));
  const auto offset = static_cast<int64_t>(bytes == 0 ? 0 : inside.check(H5Dget_offset(dataset), "place ", name));
  if (bytes > 0) state_->holes[offset] = offset + bytes;
  return {state_->file, {name, shape}, type, offset};
}

void Hdf5Writer::finish() {
  File& file = *state_->file;
  {
    const Inside inside(file.path());
    inside.check(H5Fclose(state_->root.release()), "lay it out");
  }
  const int64_t size = state_->memory.size();
  state_->holes[size] = size;
  std::vector<char> structure;
  int64_t position = 0;
  for (const auto& [begin, end] : state_->holes) {
    structure.resize(begin - position);
    state_->memory.read(position, structure.data(), std::ssize(structure));
    file.write(position, structure.data(), std::ssize(structure));
    position = end;
  }
  file.resize(size);
  file.finish();
}

struct Hdf5Reader::State {
  std::shared_ptr<const File> file;
  Id root = open_structure(file->path());
};

Hdf5Reader::Hdf5Reader(const fs::path& file) : state_(new State{std::make_shared<File>(file, File::Mode::read)}) {}

Hdf5Reader::~Hdf5Reader() = default;

int64_t Hdf5Reader::integer(const std::string& attribute) const {
  const Inside inside(state_->file->path());
  int64_t value = 0;
  read_attribute(inside, state_->root, attribute, H5T_STD_I64LE, &value);
  return value;
}

bool Hdf5Reader::has_dataset(const std::string& name) const {
  const Inside inside(state_->file->path());
  return inside.check(H5Lexists(state_->root, name.c_str(), H5P_DEFAULT), "look for ", name) > 0;
}

Hdf5Dataset Hdf5Reader::dataset(const std::string& name) const {
  const fs::path& file = state_->file->path();
  const Inside inside(file);
  const Id dataset(inside.check(H5Dopen2(state_->root, name.c_str(), H5P_DEFAULT), "find ", name));

  const Id space(H5Dget_space(dataset));
  const int rank = H5Sget_simple_extent_ndims(space);
  if (rank != 1 && rank != 2) fail(file.string(), ": ", name, " is neither a vector nor a matrix");
  std::array<hsize_t, 2> extent{};
  H5Sget_simple_extent_dims(space, extent.data(), nullptr);
  const TensorInfo info{name, {extent.begin(), extent.begin() + rank}};

  const Id stored(H5Dget_type(dataset));
  std::optional<ValueType> type;
  for (int index = 0; index <= static_cast<int>(ValueType::float64); ++index) {
    if (H5Tequal(stored, stored_type(static_cast<ValueType>(index))) > 0) type = static_cast<ValueType>(index);
  }
  const haddr_t offset = info.whole().size() == 0 ? 0 : H5Dget_offset(dataset);
  if (!type || offset == HADDR_UNDEF) fail(file.string(), ": ", name, " is not a contiguous array of plain numbers");
  return {state_->file, info, *type, static_cast<int64_t>(offset)};
}

}  // namespace longhaul::io
