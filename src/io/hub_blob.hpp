#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "io/hub_client.hpp"

namespace longhaul::io {

// A file as the hub lists it.
struct HubFile {
  std::string name;
  std::string digest;  // SHA-256 of a large file, or Git's SHA-1 of a small one; also its name in blobs/
  int64_t size = 0;
};

// Makes sure that the repository's blobs/ holds the file, checked against its size and digest. Safe beside other
// processes that want the same file.
void download_blob(HubClient& hub, const std::string& path, const HubFile& file,
                   const std::filesystem::path& repository);

}  // namespace longhaul::io
