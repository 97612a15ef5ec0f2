/* Exchanges among cards, by NCCL. The library is loaded at first use, and its calls go on the step thread's
 * stream, so a graph records them with the kernels. Without nccl.h the plug-in has no teams. */
#if __has_include(<nccl.h>)

#include <dlfcn.h>
#include <nccl.h>

#include <cstdio>
#include <cstring>
#include <new>

#include "kernels/cuda/entries.cuh"

static_assert(sizeof(ncclUniqueId) == sizeof(team_name));

struct team {
    ncclComm_t communicator;
    int index;
    int count;
    ncclResult_t status; /* of the first call that failed, which NCCL does not keep among its late errors */
};

struct nccl_library {
    decltype(&ncclGetVersion) version;
    decltype(&ncclGetErrorString) error_string;
    decltype(&ncclGetUniqueId) unique_id;
    decltype(&ncclCommInitRank) join;
    decltype(&ncclCommGetAsyncError) late_error;
    decltype(&ncclCommDestroy) destroy;
    decltype(&ncclCommAbort) abort;
    decltype(&ncclGroupStart) group_start;
    decltype(&ncclGroupEnd) group_end;
    decltype(&ncclAllReduce) all_reduce;
    decltype(&ncclAllGather) all_gather;
    decltype(&ncclReduceScatter) reduce_scatter;
    decltype(&ncclBroadcast) broadcast;
    decltype(&ncclReduce) reduce;
    decltype(&ncclSend) send;
    decltype(&ncclRecv) receive;
    char name[32];
    stk_error problem;

    nccl_library() : problem()
    {
        constexpr int LEAST_VERSION = 21800;
        void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
        auto find = [&](auto &function, const char *symbol) {
            function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(library, symbol));
            return function != nullptr;
        };
        if (!(library && find(version, "ncclGetVersion") && find(error_string, "ncclGetErrorString") &&
              find(unique_id, "ncclGetUniqueId") && find(join, "ncclCommInitRank") &&
              find(late_error, "ncclCommGetAsyncError") && find(destroy, "ncclCommDestroy") &&
              find(abort, "ncclCommAbort") && find(group_start, "ncclGroupStart") &&
              find(group_end, "ncclGroupEnd") && find(all_reduce, "ncclAllReduce") &&
              find(all_gather, "ncclAllGather") && find(reduce_scatter, "ncclReduceScatter") &&
              find(broadcast, "ncclBroadcast") && find(reduce, "ncclReduce") && find(send, "ncclSend") &&
              find(receive, "ncclRecv"))) {
            error_set(&problem, STK_NOT_FOUND, "cannot load NCCL: %s", dlerror());
            return;
        }
        int code = 0;
        version(&code);
        snprintf(name, sizeof name, "NCCL %d.%d.%d", code / 10000, code / 100 % 100, code % 100);
        if (code < LEAST_VERSION)
            error_set(&problem, STK_UNSUPPORTED, "NCCL is older than 2.18; update it");
    }
};

static const nccl_library &nccl()
{
    static const nccl_library loaded;
    return loaded;
}

static bool nccl_succeeded(ncclResult_t status, const char *action, stk_error *err)
{
    return status == ncclSuccess || FAIL(err, STK_DEVICE, "NCCL failed to %s: %s; NCCL_DEBUG=WARN tells more",
                                         action, nccl().error_string(status));
}

const char *cuda_team_library(stk_error *err)
{
    if (nccl().problem.status == STK_OK)
        return nccl().name;
    if (err)
        *err = nccl().problem;
    return nullptr;
}

bool cuda_team_name_make(team_name *name, stk_error *err)
{
    ncclUniqueId id;
    if (!cuda_team_library(err) || !nccl_succeeded(nccl().unique_id(&id), "name a team", err))
        return false;
    memcpy(name, &id, sizeof id);
    return true;
}

team *cuda_team_join(device *dev, const team_name *name, int index, int count, stk_error *err)
{
    ncclUniqueId id;
    memcpy(&id, name, sizeof id);
    ncclComm_t communicator = nullptr;
    if (!cuda_team_library(err) || !use_card(dev, err) ||
        !nccl_succeeded(nccl().join(&communicator, count, id, index), "join the ranks", err))
        return nullptr;
    team *joined = new (std::nothrow) team{communicator, index, count, ncclSuccess};
    if (!joined) {
        nccl().abort(communicator);
        error_set(err, STK_NO_MEMORY, "out of host memory");
    }
    return joined;
}

/* NCCL gathers and scatters only equal runs. Others are a broadcast from each member, or a sum to each. */
static ncclResult_t exchange_runs(const team *members, const exchange_args &args, cudaStream_t stream)
{
    ncclComm_t all = members->communicator;
    bool gathers = args.kind == EXCHANGE_GATHER;
    const size_t *counts = args.counts;
    if (std::count(counts, counts + members->count, counts[0]) == members->count)
        return gathers ? nccl().all_gather(args.source, args.target, counts[0], ncclFloat32, all, stream)
                       : nccl().reduce_scatter(args.source, args.target, counts[0], ncclFloat32, ncclSum, all,
                                               stream);
    ncclResult_t status = nccl().group_start();
    size_t start = 0;
    for (int root = 0; status == ncclSuccess && root < members->count; start += counts[root++]) {
        if (counts[root] == 0)
            continue;
        status = gathers ? nccl().broadcast(args.source, args.target + start, counts[root], ncclFloat32, root,
                                            all, stream)
                         : nccl().reduce(args.source + start, args.target, counts[root], ncclFloat32, ncclSum,
                                         root, all, stream);
    }
    ncclResult_t ended = nccl().group_end();
    return status == ncclSuccess ? ended : status;
}

static ncclResult_t exchange(const team *members, const exchange_args &args, cudaStream_t stream)
{
    ncclComm_t all = members->communicator;
    int distance = 1 + args.skipped_count;
    switch (args.kind) {
    case EXCHANGE_SUM:
        return nccl().all_reduce(args.target, args.target, args.count, ncclFloat32, ncclSum, all, stream);
    case EXCHANGE_PASS_ON:
        return nccl().send(args.source, args.count, ncclFloat32, members->index + distance, all, stream);
    case EXCHANGE_TAKE_OVER:
        return nccl().receive(args.target, args.count, ncclFloat32, members->index - distance, all, stream);
    default:
        return exchange_runs(members, args, stream);
    }
}

/* After a call that failed, the next would meet the wrong one of the other members. */
void cuda_exchange(device *dev, team *members, const exchange_args *args)
{
    if (members->status == ncclSuccess)
        members->status = exchange(members, *args, dev->stream);
    nccl_succeeded(members->status, "exchange", dev->failure.status == STK_OK ? &dev->failure : nullptr);
    dev->may_overlap = false; /* NCCL's kernels take no part in programmatic launch */
}

bool cuda_team_check(team *members, stk_error *err)
{
    ncclResult_t late = ncclSuccess;
    return nccl_succeeded(members->status, "exchange", err) &&
           nccl_succeeded(nccl().late_error(members->communicator, &late), "check the ranks", err) &&
           nccl_succeeded(late, "exchange", err);
}

void cuda_team_leave(device *dev, team *members, bool abruptly)
{
    if (!members)
        return;
    use_card(dev, nullptr);
    if (abruptly) {
        nccl().abort(members->communicator);
    } else {
        cudaStreamSynchronize(dev->stream);
        nccl().destroy(members->communicator);
    }
    delete members;
}

#endif
