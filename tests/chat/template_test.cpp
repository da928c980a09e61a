// Refusals and limits. tests/e2e/test_chat_templates.py compares the language itself with Jinja.
#include "text/jinja/template.hpp"

#include <gmock/gmock.h>

#include "longhaul/base/random.hpp"

#include "support/refusal.hpp"

namespace longhaul::text::jinja {
namespace {

using testing::HasSubstr;

std::string render(const std::string& source) {
  Heap heap;
  return std::string(Template(source).render(heap, {}).text());
}

std::string refusal_of(const std::string& source) {
  return test::refusal([&] { render(source); });
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST(Template, RefusesWhatItLacksByNameAndLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"{% include 'a' %}", "the tag 'include' is not supported"},
      {"{{ 1 | wordwrap }}", "the filter 'wordwrap' is not supported"},
      {"{% if 1 %}{{ 1 | batch }}{% endif %}", "the filter 'batch' is not supported"},
      {"{{ [1] | select('escaped') }}", "the test 'escaped' is not supported"},
      {"{{ 'a'.zfill(3) }}", "the method 'zfill' is not supported"},
      {"{{ joiner() }}", "the function 'joiner' is not supported"},
      {"{{ strftime_now('%Z') }}", "the date format '%Z' is not supported"},
      {"{% for a in b recursive %}{% endfor %}", "recursive loops are not supported"},
      {"{{ 2 ** 64 }}", "integers beyond 64 bits are not supported"},
      {"{{ 'ß' | upper }}", "changing the case of 'ß' is not supported"},
      {"{{ nobody.name }}", "'nobody' is undefined"},
      {"{{ raise_exception('Roles must alternate') }}", "Roles must alternate"}};
  for (const auto& [source, reason] : cases) {
    EXPECT_EQ(refusal_of(str("a\r\n{# b\n#}", source, "\nc")), str("line 3 of the chat template: ", reason));
  }
}

TEST(Template, PinsTheDate) { EXPECT_EQ(render("{{ strftime_now('%a %d %b %Y %T') }}"), "Fri 26 Jul 2024 00:00:00"); }

TEST(Template, BoundsNesting) {
  const std::string deep_value =
      "{% set ns = namespace(a=[]) %}{% for i in range(9999) %}{% set ns.a = [ns.a] %}{% endfor %}";
  for (const std::string& source :
       {"{{" + repeated("(", 9999) + "}}", "{{" + repeated("not ", 9999) + "}}", "{{" + repeated(" -", 9999) + "1}}",
        "{{ 1" + repeated("+1", 9999) + "}}", "{{ a" + repeated("|trim", 9999) + "}}", repeated("{% if 1 %}", 9999),
        "{% set " + repeated("(", 9999) + "%}", std::string("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"),
        deep_value + "{{ ns.a }}", deep_value + "{{ ns.a | tojson }}", deep_value + "{{ ns.a == ns.a[0] }}"}) {
    EXPECT_THAT(refusal_of(source), HasSubstr("nest deeper than the limit")) << source.substr(0, 99);
  }
}

TEST(Template, BoundsWorkAndOutput) {
  EXPECT_THAT(refusal_of("{% set all = range(99999) %}{% for i in all %}{{ 0 in all }}{% endfor %}"),
              HasSubstr("limit of 50,000,000 steps"));
  EXPECT_THAT(refusal_of("{{ 'a' * 2 ** 62 }}"), HasSubstr("steps"));
  EXPECT_THAT(refusal_of("{{ 'a' * 99999 * 99999 }}"), HasSubstr("longer than the limit of 256"));
  EXPECT_THAT(refusal_of(std::string(5 << 20, 'a')), HasSubstr("longer than the limit of 4"));
}

// Copying at each pass would take 50 GB and 120 GB.
TEST(Template, GrowsStringsAndListsInPlace) {
  EXPECT_EQ(render("{% set ns = namespace(text='', all=[]) %}{% for i in range(100000) %}"
                   "{% set ns.text = ns.text + '0123456789' %}{% set ns.all = ns.all + [i] %}{% endfor %}"
                   "{{ ns.text | length, ns.all | length }}"),
            "(1000000, 100000)");
}

TEST(Template, RendersOrRefusesDamagedSource) {
  const std::string source =
      "{%- macro m(a, b='\\u00e9') %}{{ a[::-1] ~ b }}{% endmacro %}{# c #}{% raw %}{{{% endraw %}"
      "{% for k, v in {'a': [1, 2.5e1]}.items() if k is not none %}{{ m(k.strip('x').split()) }}"
      "{% set t | trim %}{{ v | map('int') | list | tojson(indent=1) if loop.last else '%s' % -1 }}{% endset %}"
      "{{ '{}'.format(t) }}{% endfor %}";
  ASSERT_EQ(render(source), "{{['a']é[\n 1,\n 25\n]");
  for (uint64_t trial = 0; trial < 5000; ++trial) {
    const auto place = [&](uint64_t draw) { return random_bits(trial, draw) % source.size(); };
    std::string damaged = source;
    damaged.replace(place(0), place(1) % 4, source.substr(place(2), place(3) % 6));
    EXPECT_THAT(refusal_of(damaged), testing::AnyOf("accepted", testing::StartsWith("line 1 of the chat template: ")));
  }
}

}  // namespace
}  // namespace longhaul::text::jinja
