// What `--help` prints. The shell's completion reads the commands and the flags from it.
#include "app/help.hpp"

#include <algorithm>
#include <iomanip>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/config/run_config.hpp"

#include "config/keys.hpp"

namespace longhaul::app {
namespace {

struct Help {
  std::string name, summary;
  std::vector<std::string> usages;                         // what follows the name
  std::vector<std::pair<std::string, std::string>> flags;  // its own, and the keys that matter most to it
  std::string page;                                        // of the manual
  bool takes_keys = false;
};

const std::vector<Help>& helps() {
  static const std::vector<Help> table{
      {.name = "train",
       .summary = "Start or resume a run",
       .usages = {"[CONFIG.yaml] [--key value ...]"},
       .flags = {{"--model DIR|ID", "The model to start from"},
                 {"--dataset PATH|ID...", "Files, directories, globs or fetched datasets; PATH#N takes N records"},
                 {"--output_dir DIR", "The run directory; the same command resumes the run in it"},
                 {"--tuner_type full|lora", "Trains the weights, or LoRA adapters"}},
       .page = "training.md",
       .takes_keys = true},
      {.name = "eval",
       .summary = "Measure a model's loss, perplexity and token accuracy",
       .usages = {"RUN|CHECKPOINT|FINAL [--val_dataset FILE...]", "[CONFIG.yaml] --model DIR --val_dataset FILE..."},
       .flags = {{"--model DIR|ID", "The model to measure"},
                 {"--adapters DIR", "An adapter to put on it"},
                 {"--val_dataset PATH|ID...", "The data to measure it on; by default the run's own"},
                 {"--dataset PATH|ID...", "After a directory, the same"}},
       .page = "evaluation.md",
       .takes_keys = true},
      {.name = "generate",
       .summary = "Reply to a prompt, to a file of chats, or in a conversation",
       .usages = {"RUN|CHECKPOINT|FINAL [--prompt TEXT]", "RUN|CHECKPOINT|FINAL --val_dataset FILE... [--to FILE]",
                  "[CONFIG.yaml] --model DIR|ID ..."},
       .flags = {{"--prompt TEXT", "The user's turn; with neither this nor a file, it holds a conversation"},
                 {"--image FILE...", "Pictures for the prompt's <image> tags"},
                 {"--val_dataset PATH|ID...", "Chats to reply to, in a line of JSON each; mpirun shares them out"},
                 {"--to FILE", "A new file for those lines. Alone, it takes the run's validation data"},
                 {"--max_batch_size N", "Replies that a rank makes at a time (16)"},
                 {"--max_new_tokens N", "The longest reply (256)"},
                 {"--temperature T", "0, the default, is greedy"},
                 {"--top_k N", "Draws among so many of the best tokens"},
                 {"--top_p SHARE", "Then among the best that hold this share"},
                 {"--repetition_penalty X", "Lowers the tokens that have been seen"}},
       .page = "generate.md",
       .takes_keys = true},
      {.name = "plan",
       .summary = "Tell a run's layout, memory, time and cost",
       .usages = {"[CONFIG.yaml] --nodes N|--ranks N"},
       .flags = {{"--nodes N", "A count, or a range such as 2-8"},
                 {"--ranks N", "In place of that, the number of GPUs or CPU ranks"},
                 {"--gpu NAME", "a100, h100, h200 or b200"},
                 {"--gpus_per_node N", "By default 8"},
                 {"--gpu_memory SIZE", "Such as 40GB"},
                 {"--ranks_per_node N", "For CPU ranks"},
                 {"--host_memory SIZE", "A node's, such as 512G"},
                 {"--network RATE", "All of a node's cards together, such as 400Gb/s"},
                 {"--time LIMIT", "An allocation's, as for sbatch (4:00:00)"},
                 {"--json", "Prints the same for scripts"}},
       .page = "plan.md",
       .takes_keys = true},
      {.name = "sweep",
       .summary = "Check and list the runs of a sweep, which a job array trains",
       .usages = {"[CONFIG.yaml] --sweep KEY=VALUE,VALUE..."},
       .flags = {{"--sweep KEY=VALUES...", "The values to try; several keys give every combination"},
                 {"--index N", "Prints the arguments of train for run N, each with a zero byte after it"}},
       .page = "sweeps.md",
       .takes_keys = true},
      {.name = "selftest",
       .summary = "Check kernels, collectives and layouts on this hardware",
       .usages = {"[--key value ...]"},
       .flags = {{"--device auto|cpu|cuda", "What to check"}, {"--transport auto|mpi|nccl", "What carries tensors"}},
       .page = "gpu.md"},
      {.name = "fetch",
       .summary = "Download models and datasets into the Hugging Face cache",
       .usages = {"MODEL_ID", "--dataset ID[:SUBSET][@SPLIT]...", "CONFIG.yaml [--key value ...]"},
       .flags = {{"--dataset ID...", "The data files of each; without a config, those of all its splits"},
                 {"--weights false", "Leaves out the weights, which encode and prepare do not need"}},
       .page = "fetch.md",
       .takes_keys = true},
      {.name = "prepare",
       .summary = "Tokenize and pack the dataset into the cache",
       .usages = {"[CONFIG.yaml] [--key value ...]"},
       .flags = {{"--cache_dir DIR", "Where the rows are kept; the job's nodes must see it"}},
       .page = "data.md",
       .takes_keys = true},
      {.name = "encode",
       .summary = "Print the samples' tokens and labels",
       .usages = {"[CONFIG.yaml] [--show N]"},
       .flags = {{"--show N", "Prints the first N as text, with the trained spans marked"}},
       .page = "data.md",
       .takes_keys = true},
      {.name = "export",
       .summary = "Write a model or adapter directory",
       .usages = {"RUN|CHECKPOINT|FINAL --to DIR"},
       .flags = {{"--to DIR", "A new or empty directory"},
                 {"--merge_lora true", "Merges the adapters into the base model"},
                 {"--model BASE", "The base model, if it has moved"},
                 {"--torch_dtype TYPE", "float32, bfloat16 or float16"},
                 {"--max_shard_size SIZE", "Of a safetensors file (5GB)"},
                 {"--peft_version VERSION", "The PEFT that is to read an adapter of experts"}},
       .page = "checkpoints.md"},
      {.name = "verify",
       .summary = "Check every digest of a checkpoint",
       .usages = {"CHECKPOINT"},
       .page = "checkpoints.md"},
      {.name = "status",
       .summary = "Tell where a run stands, or compare several",
       .usages = {"DIR|CONFIG.yaml [--json]", "DIR...|SWEEP [--json]"},
       .flags = {{"--json", "Prints the same for scripts"}},
       .page = "watching.md"},
      {.name = "report",
       .summary = "Write one self-contained page about a run, or about several",
       .usages = {"DIR|CONFIG.yaml [--to FILE.html]", "DIR...|SWEEP [--to FILE.html]"},
       .flags = {{"--to FILE.html", "Where the page goes"}},
       .page = "watching.md"},
      {.name = "stop", .summary = "Ask a run to save and stop", .usages = {"DIR"}, .page = "slurm.md"},
      {.name = "postmortem",
       .summary = "Record that a launch was killed for lack of memory, if it was",
       .usages = {"DIR|CONFIG.yaml"},
       .flags = {{"--out_of_memory true", "Says that it was, where this node's kernel cannot tell"}},
       .page = "slurm.md"}};
  return table;
}

std::string padded(const std::string& text, size_t width) { return str(std::left, std::setw(width), text); }

std::vector<std::string> command_names() {
  std::vector<std::string> names;
  names.reserve(helps().size());
  for (const Help& help : helps()) names.push_back(help.name);
  return names;
}

std::string describe(const Help& help) {
  std::string text;
  for (const std::string& usage : help.usages) {
    text += str(text.empty() ? "Usage:" : "      ", " longhaul ", help.name, ' ', usage, '\n');
  }
  text += str('\n', help.summary, ".\n", help.flags.empty() ? "" : "\n");
  size_t width = 0;
  for (const auto& [flag, meaning] : help.flags) width = std::max(width, flag.size());
  for (const auto& [flag, meaning] : help.flags) text += str("  ", padded(flag, width + 2), meaning, '\n');
  if (help.takes_keys) text += "\nEvery key is also a flag, which wins over the file; `longhaul help keys` lists them.";
  return str(text, "\nThe manual has more in docs/", help.page, ".\n");
}

std::string describe(const Key& key) {
  return str(key.name, ": ", key.meaning, ".\nIt takes ", key.binding.accepts,
             key.default_value.empty() ? "" : "; the default is " + key.default_value, ".\n",
             key.effect == Effect::free
                 ? ""
                 : "A run does not resume across a change in it, unless resume_allow_changes names it.\n");
}

}  // namespace

std::string overview() {
  constexpr size_t width = 12;
  std::string text = "Usage: longhaul COMMAND [CONFIG.yaml] [--key value ...]\n\n";
  for (const Help& help : helps()) text += str("  ", padded(help.name, width), help.summary, '\n');
  return text +
         "\n`longhaul COMMAND --help` describes a command, `longhaul help KEY` a key, and `longhaul help keys` all "
         "keys.\nExit codes: 0 finished, 75 stopped (the same command resumes), 2 bad input, 1 any other failure.\n";
}

std::string help_on(const std::string& topic) {
  if (topic == "keys") return key_reference();
  if (const auto help = std::ranges::find(helps(), topic, &Help::name); help != helps().end()) return describe(*help);
  if (const Key* key = find_key(topic)) return describe(*key);
  std::vector<std::string> topics = key_names();
  for (std::string& name : command_names()) topics.push_back(std::move(name));
  const std::string guess = nearest(topic, topics);
  refuse(topic, " is neither a command nor a key; ",
         guess.empty() ? "see `longhaul --help` and `longhaul help keys`" : "did you mean " + guess + "?");
}

void refuse_command(const std::string& word) {
  const std::string guess = nearest(word, command_names());
  refuse("unknown command ", word, "; ",
         guess.empty() ? "the commands are " + join(command_names()) : "did you mean " + guess + "?");
}

}  // namespace longhaul::app
