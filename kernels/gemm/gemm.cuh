// D = activation(alpha A B + bias) + beta C on Hopper's tensor cores.
//
// A block has one to four consumer warpgroups and, after them, a producer. The producer walks the block's
// pieces (schedule.hpp) and has TMA fill the pipeline's stages with tiles of A and B. The consumers
// walk the same pieces, multiply out of the stages, add up a divided K and write the tile. Each stage has a
// barrier that says it is full, and one that says every consumer, in every block that shares its loads, is
// done with it.
//
// Every schedule, type and scaling is this one kernel under another KernelSpec and Schedule. Block scales add
// a warp that loads them, narrow weights a pass through the consumers' registers, and experts a table from
// which the pieces are read.
#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/folded_norm.cuh"
#include "kernels/gemm/main_loop.cuh"
#include "kernels/gemm/producer.cuh"
#include "kernels/gemm/tile_scales.cuh"

namespace warpwright::gemm {

// All threads of a block that divides K with others call this after the main loop.
template <class B>
WW_DEVICE void await_inboxes() {
  if constexpr (B::kG.multicast == 1) ptx::cluster_wait();  // put off since the start: the barriers are ready
  if constexpr (B::kG.inbox_in_stages) {
    ptx::cluster_arrive_relaxed();  // this thread is done with its stages
    ptx::cluster_wait();
  }
}

template <class B>
WW_DEVICE void consume(const B& block, ConsumerThread me) {
  constexpr Tiling kT = B::kT;
  constexpr bool kScaledAfter = B::kG.tile_scales > 0;
  // Other consumers find their tile while the tensor cores are busy.
  constexpr bool kTileFirst = B::kTrims || B::kO.widened();
  // Consumers that share a tile all stop multiplying for its addend. Fetched much earlier, it would be
  // evicted.
  constexpr bool kPrefetchesAddend =
      B::kO.epilogue.registers() > 0 && !kT.swapped && !kT.pingpong && !B::kO.promoted && kT.cols >= 128;
  constexpr int kStepsAhead = 8;
  MainLoop<B> main_loop(block, me);
  Epilogue<B> epilogue(block, me);
  const TileScales<B> scales(block, me);
  auto pieces = block.pieces();
  if constexpr (B::kO.norm) {
    if (kT.consumers == 1 || me.consumer == 0) normalize_a(block, me);
    if constexpr (kT.consumers > 1) sync_consumers<B>();
  }
  ptx::wait_for_prior_grids();
  if constexpr (B::kGrouped) epilogue.clear_unused_rows();

  Piece piece{};
  const auto next = [&] {
    const bool more = pieces.next(piece);
    if constexpr (!B::kT.stream_k || !B::kO.widened()) return more;
    // Past stream-K's divisions, the compiler must be told again that a warp's threads agree.
    piece.first_step = __shfl_sync(~0U, piece.first_step, 0);
    piece.end_step = __shfl_sync(~0U, piece.end_step, 0);
    return __any_sync(~0U, more) != 0;
  };
  for (int turn = 0; next(); turn ^= 1) {
    if (kT.pingpong && turn != me.consumer) {
      main_loop.skip(piece);
      continue;
    }
    typename B::Accumulators acc;
    Tile tile{};
    if (kTileFirst && (B::kTrims || me.consumer < B::kG.sharers)) {
      tile = B::kG.names_tiles ? main_loop.named_tile() : block.tile(piece.patch);
      if (B::kO.widened() && me.consumer < B::kG.sharers) epilogue.prefetch_terms(tile);
    }
    const int tokens = B::kTrims ? __shfl_sync(~0U, tile.m_end - tile.m, 0) : 0;
    bool idle = false;  // an expert's rows end before this consumer's
    const auto meanwhile = [&](int steps) {
      if (steps == 0 && !kTileFirst) {
        tile = block.tile(piece.patch);
        if constexpr (B::kGrouped && !B::kT.pingpong)
          idle = __any_sync(~0U, tile.m + (B::kT.swapped ? 0 : first_row<B>(me.consumer, 0)) >= tile.m_end);
        if (kScaledAfter && !idle && (!B::kT.stream_k || piece.first_step == 0)) scales.fetch(tile);
      }
      if constexpr (kPrefetchesAddend) {
        if (piece.first_step + steps + kStepsAhead == piece.end_step) epilogue.prefetch_addend(tile);
      }
      // Consumers send what they hold one after the other, so that one is always free for the tensor cores.
      if (steps > me.consumer * B::kG.held_chunks) epilogue.send_one_held();
    };
    main_loop.multiply(acc, piece, tokens, meanwhile, [&] { return idle; });
    if (idle) continue;

    if constexpr (kT.consumers_k > 1) {
      if (!add_up_consumers(block, me, acc)) {
        if constexpr (kT.cluster_k > 1) await_inboxes<B>();
        continue;
      }
    }
    if constexpr (kT.stream_k) {
      const WorkspaceReduction<B> reduction(block, me);
      if (piece.first_step > 0) {
        reduction.hand_over(acc);
        continue;
      }
      if (piece.end_step < block.params.schedule.steps) reduction.collect(acc, piece);
    }
    if constexpr (kT.cluster_k > 1) {
      await_inboxes<B>();
      ClusterReduction<B>(block, me).add_up(acc);
    }
    if constexpr (B::kG.staging_by_stage) {
      epilogue.stage_in(main_loop.drained_stage());
    } else if constexpr (B::kG.staging_in_stages && !B::kG.inbox_in_stages) {
      sync_consumers<B>();  // the pipeline is only drained once every consumer has left the main loop
    }
    if constexpr (kScaledAfter) scales.apply(acc);
    epilogue.write(acc, tile);
    if constexpr (kT.cluster_k > 1 || B::kG.staging_in_stages) break;  // these blocks get one tile
  }
  epilogue.drain();
}

// Safe while another kernel writes B, since the L2 stays coherent.
template <int kThreads>
WW_DEVICE void prefetch_first_runs(const FirstRuns& runs) {
  const u8* line = runs.b + threadIdx.x % FirstRuns::kLines * FirstRuns::kLineBytes;
#pragma unroll 1
  for (u32 run = threadIdx.x / FirstRuns::kLines * gridDim.x + blockIdx.x; run < runs.count;
       run += kThreads / FirstRuns::kLines * gridDim.x) {
    ptx::prefetch_into_l2(line + runs.offset(run));
  }
}

template <KernelSpec kSpec>
WW_DEVICE void run_block(const GemmParams& params) {
  using B = Block<kSpec>;
  constexpr Geometry kG = B::kG;
  extern __shared__ __align__(1024) u8 shared[];
  if constexpr (has_first_runs(kSpec.operands)) prefetch_first_runs<kG.threads>(params.first_runs);
  B block(params, ptx::shared_address(shared));

  // The shuffle tells the compiler that these are the same across a warp, which keeps descriptors in uniform
  // registers.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0) & (B::kT.consumers < 4 ? 15 : 31);
  const int warpgroup = B::kT.consumers == 1 ? warp >= 4 : warp / 4;
  const bool produces = warp == 4 * B::kT.consumers;
  const int lane = threadIdx.x % 32;
  constexpr bool kHasTable = B::kGrouped || B::kGroupedK;
  if (produces && ptx::elect_one())
    kHasTable ? Producer<B>(block).prefetch_maps() : Producer<B>(block).warm_caches();
  if (warp == 0 && ptx::elect_one()) block.init_barriers();
  if constexpr (kHasTable) {
    if (warp == 1) {
      if (!block.constant_b()) ptx::wait_for_prior_grids();
      block.experts().build(lane, B::kGrouped ? params.m : params.k);
    }
  }
  __syncthreads();
  if constexpr (B::kGrouped) block.expert_patches = __shfl_sync(~0U, block.experts().patches(), 0);
  if constexpr (kG.cluster > 1) ptx::cluster_arrive_relaxed();
  if constexpr (kG.multicast > 1) ptx::cluster_wait();  // nothing may signal a barrier that is not ready

  if (warpgroup == B::kT.consumers) {
    if constexpr (kG.entry_registers > 0) ptx::shrink_registers<kG.producer_registers>();
    if constexpr (B::kBlockScaled) {
      if (warp == 4 * B::kT.consumers + 1) BlockScaleLoader<B>(block, lane).run();
    }
    if (produces && ptx::elect_one()) Producer<B>(block).run();
    __syncwarp();
    if constexpr (B::kT.cluster_k > 1) await_inboxes<B>();
  } else {
    if constexpr (kG.entry_registers > 0) ptx::grow_registers<kG.consumer_registers>();
    consume(block, {warpgroup, warp % 4, static_cast<int>(threadIdx.x % kWarpgroup)});
  }
}

}  // namespace warpwright::gemm
