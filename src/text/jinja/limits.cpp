#include "text/jinja/limits.hpp"

#include "longhaul/base/error.hpp"

namespace longhaul::text::jinja {

Nesting::Nesting(int& depth, int limit, const char* what) : depth_(depth) {
  if (depth >= limit) refuse(what, " nest deeper than the limit of ", limit, " levels");
  ++depth;
}

}  // namespace longhaul::text::jinja
