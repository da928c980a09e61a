// tokenizer_driver MODEL_DIRECTORY: the tokenizer as a filter, for tests/e2e/test_tokenizer.py.
// Reads texts, each as its size, a newline and its bytes. Writes the prefix ids, and for each text
// the ids, the begins, the ends and the bytes of the decoded ids: a line of numbers each.
#include <iostream>

#include "longhaul/base/error.hpp"
#include "longhaul/text/tokenizer.hpp"

int main(int argc, char** argv) try {
  using longhaul::join;
  if (argc != 2) longhaul::refuse("usage: tokenizer_driver MODEL_DIRECTORY");
  const longhaul::text::Tokenizer tokenizer(argv[1]);
  std::cout << join(tokenizer.prefix_ids(), " ") << '\n';
  for (std::streamsize size = 0; std::cin >> size;) {
    std::string text(size, '\0');
    std::cin.ignore().read(text.data(), size);
    const longhaul::text::Encoding encoding = tokenizer.encode(text);
    std::vector<int> decoded;
    for (const char byte : tokenizer.decode(encoding.ids)) decoded.push_back(static_cast<unsigned char>(byte));
    std::cout << join(encoding.ids, " ") << '\n'
              << join(encoding.begins, " ") << '\n'
              << join(encoding.ends, " ") << '\n'
              << join(decoded, " ") << '\n';
  }
} catch (const longhaul::InputError& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
