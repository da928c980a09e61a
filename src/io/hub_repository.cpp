#include "io/hub_repository.hpp"

#include <algorithm>
#include <cctype>
#include <iomanip>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/io/files.hpp"

#include "base/json.hpp"
#include "io/environment.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

// Also gives the query that asks for the next page, or an empty one.
Json get_json(HubClient& hub, const std::string& path, std::string& next_page) {
  constexpr int64_t max_size = 64 << 20;
  std::string body;
  const std::string link = hub.get(path, 0, [&](int64_t offset, std::string_view bytes) {
    if (offset > max_size) throw HubUnreachable("the hub's answer to " + path + " does not end");
    body.resize(offset);
    body += bytes;
  })["link"];
  const size_t end = link.find(">; rel=\"next\""), query = link.rfind('?', end);
  next_page = end != std::string::npos && query != std::string::npos ? link.substr(query, end - query) : "";
  return json_from(body);
}

[[noreturn]] void reject_answer(const std::string& id, const Json::exception& error) {
  throw HubUnreachable(
      str("the answer about ", id, " is not the hub's (is a proxy or login page in the way?): ", error.what()));
}

bool stays_inside(const fs::path& name) {
  return name.is_relative() && name.has_filename() && name.native().find('\0') == std::string::npos &&
         std::ranges::none_of(name, [](const fs::path& part) { return part == "." || part == ".."; });
}

std::string percent_encoded(const std::string& path) {
  std::string encoded;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(byte) != 0 || std::string_view("/._-~").find(letter) != std::string_view::npos;
    encoded +=
        is_plain ? std::string(1, letter) : str('%', std::hex, std::uppercase, std::setfill('0'), std::setw(2), +byte);
  }
  return encoded;
}

}  // namespace

bool is_hex(const std::string& text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

HubRepository::HubRepository(HubKind kind, std::string id, std::string commit)
    : kind_(kind),
      id_(std::move(id)),
      commit_(std::move(commit)),
      folder_(hub_repository(id_, kind)),
      client_(kind, id_) {
  if (is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})) {
    throw HubUnreachable(id_ + " is not wholly in the cache, and HF_HUB_OFFLINE forbids downloading it");
  }
  try {
    std::string page;
    if (commit_.empty()) {
      commit_ = get_json(client_, str("/api/", name_of(kind_), "s/", id_, "/revision/main"), page).at("sha");
    }
  } catch (const Json::exception& error) {
    reject_answer(id_, error);
  }
  if (!is_hex(commit_, 40)) fail("the hub gives '", commit_, "' as the commit of ", id_);
}

bool HubRepository::list(const std::string& folder, const std::string& sought) {
  return list_pages(folder.empty() ? "" : '/' + folder, "", sought);
}

void HubRepository::list_all() { list_pages("", "?recursive=true", ""); }

bool HubRepository::list_pages(const std::string& folder, std::string query, const std::string& sought) try {
  bool is_found = false;
  std::set<std::string> seen{query};
  do {
    const std::string path = str("/api/", name_of(kind_), "s/", id_, "/tree/", commit_, folder, query);
    for (const Json& entry : get_json(client_, path, query)) {
      const std::string name = entry.at("path");
      is_found = is_found || name == sought;
      if (entry.at("type") != "file") continue;
      if (!stays_inside(name)) fail("the hub lists '", name, "' in ", id_, ", which is not a path inside it");
      const Json& stored = entry.contains("lfs") ? entry["lfs"] : entry;
      files_[name] = {name, stored.at("oid"), stored.at("size")};
    }
  } while (!query.empty() && seen.insert(query).second);
  return is_found;
} catch (const Json::exception& error) {
  reject_answer(id_, error);
}

void HubRepository::download(const std::string& name) {
  const HubFile& file = files_.at(name);
  if (file.digest.starts_with('*')) client_.refuse_gated();  // hidden from those without access
  if (!is_hex(file.digest, 40) && !is_hex(file.digest, 64)) {
    fail("the hub gives '", file.digest, "' as the digest of ", name);
  }
  download_blob(client_, str(client_.page(), "/resolve/", commit_, '/', percent_encoded(name)), file, folder_);
  const fs::path place = snapshot() / name, link = temporary_beside(place);
  fs::create_directories(place.parent_path());
  fs::create_symlink((folder_ / "blobs" / file.digest).lexically_relative(place.parent_path()), link);
  publish(link, place);
}

void HubRepository::publish_as_main() const {
  fs::create_directories(snapshot());
  fs::create_directories(folder_ / "refs");
  write_file_atomically(folder_ / "refs/main", commit_);
}

}  // namespace longhaul::io
