#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "io/hub_blob.hpp"
#include "io/hub_client.hpp"

namespace longhaul::io {

// Commits and digests come from the server and go into paths and URLs.
bool is_hex(const std::string& text, size_t digits);

// One commit of a model or dataset on the hub, and its snapshot in the cache.
class HubRepository {
 public:
  // An empty `commit` is that of the main branch, for which it asks. Throws HubUnreachable under HF_HUB_OFFLINE.
  HubRepository(HubKind kind, std::string id, std::string commit = "");

  // Adds the files of a folder, or of the top one. Returns whether it holds the folder `sought`.
  bool list(const std::string& folder, const std::string& sought = "");
  void list_all();

  const std::map<std::string, HubFile>& files() const { return files_; }
  const std::string& commit() const { return commit_; }
  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }

  // Of a listed file.
  void download(const std::string& name);

  // Makes the snapshot that of the main branch, by which others find it.
  void publish_as_main() const;

 private:
  bool list_pages(const std::string& folder, std::string query, const std::string& sought);

  HubKind kind_;
  std::string id_, commit_;
  std::filesystem::path folder_;
  HubClient client_;
  std::map<std::string, HubFile> files_;
};

}  // namespace longhaul::io
