#pragma once

#include <string>

namespace longhaul::app {

const char* commit();  // the build writes it

// One line for longhaul, and one for each library.
std::string describe_versions();

}  // namespace longhaul::app
