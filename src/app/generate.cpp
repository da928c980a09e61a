#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/generate/reply.hpp"

#include "app/arguments.hpp"

namespace longhaul::app {
namespace {

generate::Request take_request(CommandLine& line) {
  const auto prompt = line.flags.extract("prompt");
  if (prompt.empty() || prompt.mapped().empty()) {
    refuse("--prompt needs a text; usage: longhaul generate [CONFIG] --model DIR --prompt TEXT [--image FILE...] ",
           "[--max_new_tokens N] [--temperature T] [--top_k K] [--top_p P] [--repetition_penalty R]");
  }
  generate::Request request{prompt.mapped().front(),
                            take_number<int64_t>(line, "max_new_tokens", 1, 1'000'000).value_or(256),
                            take_number(line, "temperature", 0.0, 100.0).value_or(0),
                            take_number<int64_t>(line, "top_k", 0, INT32_MAX),
                            take_number(line, "top_p", 0.0, 1.0),
                            take_number(line, "repetition_penalty", 1e-3, 1e3)};
  if (auto images = line.flags.extract("image")) {
    if (images.mapped().empty()) refuse("--image needs the path of a picture");
    request.images = std::move(images.mapped());
  }
  if (request.temperature == 0 && (request.top_k || request.top_p)) {
    refuse(request.top_k ? "--top_k" : "--top_p", " has no effect on a greedy reply; give a --temperature above 0");
  }
  return request;
}

}  // namespace

ExitCode generate(CommandLine line) {
  const generate::Request request = take_request(line);
  if (!generate::write_reply(load_config(line), request, std::cout)) {
    log::info("(cut off at ", counted(request.max_new_tokens, "token"), "; --max_new_tokens allows more)");
  }
  return ExitCode::finished;
}

}  // namespace longhaul::app
