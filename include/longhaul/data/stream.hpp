#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/data/dataset.hpp"

// Rows that are tokenized and packed while the run trains. docs/streaming.md describes their order.
namespace longhaul::data {

// Where a stream goes on: the pass, from 0, and a StreamBatch's position. Without one, the pass starts.
struct StreamStart {
  int64_t pass = 0;
  std::string position;
};

// A step's rows, all of one pass, and the stream's state once they are trained.
struct StreamBatch {
  std::vector<Row> rows;
  bool ends_pass = false;
  double share = 0;  // of the pass, estimated; in (0, 1), or 0 once it has ended
  std::string position;
  std::vector<int32_t> stop_tokens;
  std::string chat_template;
  std::string tally;      // what became of the records that this launch has read of the pass
  bool has_news = false;  // the tally is worth showing now
};

// The `share` of the batch that had this position.
double share_at(const std::string& position);

// Rank 0 reads ahead on background threads, and all ranks get every batch. The batches depend only on the files and
// the keys. All calls but the destructor are collective, and throw failures as cluster::Agreed.
class Stream {
 public:
  using Say = std::function<void(const std::string& line)>;

  // Checks the keys and the files, but reads no record.
  Stream(const RunConfig& config, const ModelFacts& model, const cluster::Communicator& ranks);
  ~Stream();

  // A digest of the files' sizes and parts of their content, of the tokenizer and of the template, but of no path.
  const std::string& fingerprint() const;

  void start(const StreamStart& from, int64_t batch_rows, int threads);

  // Waits for as long as the reader takes, and says so if that is long. A request to stop ends the wait.
  StreamBatch next(const Say& say);
  std::optional<StreamBatch> next_if_ready();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace longhaul::data
