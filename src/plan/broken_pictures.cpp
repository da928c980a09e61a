#include "longhaul/plan/broken_pictures.hpp"

#include <algorithm>
#include <iterator>

namespace longhaul {

std::vector<bool> documents_with(const Row& row, const std::function<bool(const Picture&, size_t holder)>& is_broken) {
  std::vector<bool> found(row.document_lengths.size());
  size_t document = 0;
  int64_t first = 0;
  for (const Picture& picture : row.pictures) {
    while (picture.begin >= first + row.document_lengths[document]) first += row.document_lengths[document++];
    if (!is_broken(picture, document)) continue;
    found[document] = true;
    if (!row.pairs.empty()) found[document ^ 1U] = true;
  }
  return found;
}

Row masked(const Row& row, const std::vector<bool>& documents) {
  Row out{.weights = row.weights};  // which rows of pairs do not have
  int64_t end = 0;
  for (size_t document = 0; document < documents.size(); ++document) {
    const int64_t begin = end;
    end += row.document_lengths[document];
    if (documents[document] && !row.pairs.empty()) continue;
    if (!documents[document]) {
      std::ranges::move(pictures_within(row.pictures, begin, end, std::ssize(out.tokens)),
                        std::back_inserter(out.pictures));
      out.labels.insert(out.labels.end(), row.labels.begin() + begin, row.labels.begin() + end);
    }
    out.tokens.insert(out.tokens.end(), row.tokens.begin() + begin, row.tokens.begin() + end);
    out.labels.resize(out.tokens.size(), kNoLabel);
    out.document_lengths.push_back(row.document_lengths[document]);
    if (!row.pairs.empty() && document % 2 == 0) out.pairs.push_back(row.pairs[document / 2]);
  }
  return out;
}

}  // namespace longhaul
