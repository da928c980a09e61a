#pragma once

// The part of NCCL's interface that the transport uses. These have C++ linkage, so they never clash with the real ones.
// NOLINTBEGIN(readability-identifier-naming): the names are NCCL's
#include <cstddef>
#include <cstdint>

using cudaStream_t = struct FakeStream*;
using ncclComm_t = struct FakeCommunicator*;

struct FakeUniqueId {
  int64_t world_rank, serial;
};
using ncclUniqueId = FakeUniqueId;

enum FakeResult { ncclSuccess, ncclInvalidArgument, ncclInvalidUsage };
enum FakeDataType { ncclUint8, ncclFloat16, ncclFloat32, ncclFloat64, ncclBfloat16 };
enum FakeReduction { ncclSum };
using ncclResult_t = FakeResult;
using ncclDataType_t = FakeDataType;
using ncclRedOp_t = FakeReduction;
// NOLINTEND(readability-identifier-naming)

const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t comm);

ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state);
ncclResult_t ncclCommDestroy(ncclComm_t comm);

ncclResult_t ncclAllReduce(const void* sent, void* received, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void* sent, void* received, size_t count_each, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllGather(const void* sent, void* received, size_t count_each, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream);

ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclSend(const void* sent, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclRecv(void* received, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
