#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace longhaul::io {

// The directory of `model`: itself, or an id's snapshot in the Hugging Face or ModelScope cache. Never uses the
// network. Refuses a model that is not there, saying how to fetch it. The snapshot of `revision`, while it is
// in the cache, comes before that of the main branch.
std::filesystem::path find_model(const std::string& model, const std::string& revision = "");

// The same, but empty where the model is not there.
std::optional<std::filesystem::path> look_for_model(const std::string& model, const std::string& revision = "");

// The commit of which `directory` is the snapshot; empty if it is none of `model` in the Hugging Face cache.
std::string revision_of(const std::string& model, const std::filesystem::path& directory);

// "name" or "owner/name", by the hub's rules. Such an id is safe in a path and in a URL.
bool is_model_id(const std::string& text);

// An id that is no path here, nor looks like a mistyped one: a private path is not to be sent to the hub.
bool is_meant_for_hub(const std::string& name);

// The cached snapshot of an adapter's id. Anything else, a path above all, is returned as it is.
std::string locate_adapter(const std::string& name);

enum class HubKind { model, dataset };
inline const char* name_of(HubKind kind) { return kind == HubKind::model ? "model" : "dataset"; }

std::filesystem::path hub_home();  // HF_HOME, or its default

// Holds blobs/, refs/ and snapshots/.
std::filesystem::path hub_repository(const std::string& id, HubKind kind = HubKind::model);
std::string main_commit(const std::filesystem::path& repository);  // empty if it has none

}  // namespace longhaul::io
