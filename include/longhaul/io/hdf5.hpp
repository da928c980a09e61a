#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "longhaul/base/box.hpp"
#include "longhaul/io/files.hpp"

// HDF5 files of contiguous vectors and matrices, with attributes on the root. The library, which admits one thread at
// a time, handles only the structure. The values move by pread and pwrite outside its lock, so any number of threads
// may use these classes and none waits for another's data. Every failure is an exception that names the file.
namespace longhaul::io {

enum class ValueType { uint8, uint16, int32, int64, float32, float64 };

template <class T>
constexpr ValueType value_type() {
  if constexpr (std::is_same_v<T, uint8_t>)
    return ValueType::uint8;
  else if constexpr (std::is_same_v<T, uint16_t>)
    return ValueType::uint16;
  else if constexpr (std::is_same_v<T, int32_t>)
    return ValueType::int32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return ValueType::int64;
  else if constexpr (std::is_same_v<T, float>)
    return ValueType::float32;
  else {
    static_assert(std::is_same_v<T, double>);
    return ValueType::float64;
  }
}

// One dataset. It keeps its file's descriptor open, and may outlive its reader. T must be the stored type.
class Hdf5Dataset {
 public:
  Hdf5Dataset(std::shared_ptr<const File> file, TensorInfo info, ValueType type, int64_t offset);

  const std::vector<int64_t>& shape() const { return info_.shape; }
  int64_t size() const { return info_.whole().size(); }
  int64_t offset() const { return offset_; }  // of the values in the file

  // The rows of `box` land `out_columns` values apart.
  template <class T>
  void read(const Box& box, T* out, int64_t out_columns) const {
    read_box(*file_, checked(value_type<T>(), sizeof(T), box), box, out, out_columns);
  }
  template <class T>
  void read(const Box& box, T* out) const {
    read(box, out, box.columns);
  }
  template <class T>
  void read_rows(int64_t first, int64_t count, T* out) const {  // of a vector: its values
    read(rows(first, count), out);
  }
  template <class T>
  std::vector<T> read_all() const {
    std::vector<T> values(size());
    read(info_.whole(), values.data());
    return values;
  }

  template <class T>
  void write(const Box& box, const T* values) const {
    write_box(*file_, checked(value_type<T>(), sizeof(T), box), box, values);
  }
  template <class T>
  void write_rows(int64_t first, int64_t count, const T* values) const {
    write(rows(first, count), values);
  }

 private:
  Box rows(int64_t first, int64_t count) const { return {first, count, 0, info_.whole().columns}; }
  StoredMatrix checked(ValueType type, int64_t value_bytes, const Box& box) const;

  std::shared_ptr<const File> file_;
  TensorInfo info_;
  ValueType type_;
  int64_t offset_;
};

// A new file, which is valid only once finish() has returned: write under a temporary name, then publish.
class Hdf5Writer {
 public:
  explicit Hdf5Writer(const std::filesystem::path& file);
  ~Hdf5Writer();

  void set_integer(const std::string& attribute, int64_t value);

  // A vector or matrix, to be written in parts; what is left out reads as zero. A slash in the name makes a group.
  Hdf5Dataset create(const std::string& name, ValueType type, const std::vector<int64_t>& shape);

  // A whole vector, from any contiguous container.
  template <class Values>
  void write(const std::string& name, const Values& values) {
    const int64_t count = std::ssize(values);
    create(name, value_type<typename Values::value_type>(), {count}).write_rows(0, count, values.data());
  }

  // Writes the structure, syncs and closes.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class Hdf5Reader {
 public:
  explicit Hdf5Reader(const std::filesystem::path& file);
  ~Hdf5Reader();

  int64_t integer(const std::string& attribute) const;
  bool has_dataset(const std::string& name) const;
  Hdf5Dataset dataset(const std::string& name) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace longhaul::io
