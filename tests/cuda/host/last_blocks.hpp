#pragma once

inline namespace cuda_on_host {

// While one exists, this thread's launches run only their last few blocks: the end of a huge tensor, without the wait.
class LastBlocksOnly {
 public:
  explicit LastBlocksOnly(unsigned count);
  LastBlocksOnly(const LastBlocksOnly&) = delete;
  LastBlocksOnly& operator=(const LastBlocksOnly&) = delete;
  ~LastBlocksOnly();
};

// How many grids this thread has launched.
int grids_launched();

}  // namespace cuda_on_host
