#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace longhaul::data {

// A field's name without case and surrounding blanks, and with _ for the spaces and hyphens inside.
std::string plain_name(std::string_view name);

// The key `columns`: new names for the outermost fields of records. Copies share what they have matched.
class Columns {
 public:
  Columns() = default;
  explicit Columns(const std::string& json);  // an object, or empty

  bool empty() const { return !renames_; }

  // What one field is called from now on.
  std::string name_of(const std::string& field) const;

  // The same for the fields of one record. A field whose name another has taken gets an empty one.
  std::vector<std::string> rename(std::vector<std::string> fields) const;

  // Renames within a record's text. What is not valid JSON stays so, for the parser to report.
  void rename_in(std::string& json) const;

  // The old names that rename() and rename_in() have never met.
  std::vector<std::string> unmatched() const;

 private:
  struct Rename;

  Rename* find(const std::string& field) const;

  std::shared_ptr<std::vector<Rename>> renames_;
};

}  // namespace longhaul::data
