// Everything that one GEMM kernel is compiled from, and what follows from it. Shared with the host.
//
// A tile is described as the tensor cores see it: `rows` of one operand, taken 64 at a time, against `cols`
// of the other. Usually the rows come from A (along M) and the columns from B (along N). Swapped, it is the
// other way round and the tile is stored transposed.
#pragma once

#include "kernels/format.hpp"
#include "kernels/gemm/steps.hpp"
#include "kernels/packing.hpp"

namespace warpwright::gemm {

enum class StoreMode : u8 {
  direct,      // from registers; takes any stride and fp32, and has the least latency
  staged,      // through shared memory and TMA
  overlapped,  // staged, but held in spare registers and sent during the next tile's main loop
};

// The choices that the tuner makes and the compiler must know.
struct Tiling {
  int rows = 128;   // a multiple of 64 for each consumer, or a multiple of 8 under 64
  int cols = 256;   // a multiple of 8
  int tile_k = 64;  // of K in one stage: one, two or four slabs, or twice that if B is widened
  int stages = 4;
  int consumers = 2;      // warpgroups
  bool pingpong = false;  // consumers take whole tiles in turn, instead of sharing each tile's rows
  bool swapped = false;
  int cluster_m = 1;      // blocks along M that share their loads of B
  int cluster_n = 1;      // blocks along N that share their loads of A
  int cluster_k = 1;      // blocks that divide K and add up through shared memory
  bool stream_k = false;  // workers may divide a tile's K and add up through the workspace
  StoreMode store = StoreMode::overlapped;
  int staging = 2;      // chunk buffers for each consumer; 0 reuses the drained stages: one tile a block
  int consumers_k = 1;  // of the consumers, so many divide each stage's K and add up through shared memory

  bool operator==(const Tiling&) const = default;
};

// What the problem decides.
struct Operands {
  OperandFormat a, b;  // a tensor's scale is taken as every row's, so that the two share their kernels
  Element output = Element::bf16;
  EpilogueSpec epilogue;
  bool a_major_m = false;  // A is contiguous along M, not K
  bool b_major_n = false;
  bool even = true;         // two neighbours along N can be moved as one
  bool promoted = false;    // each slab's product is added to the accumulators by the CUDA cores
  int expert_slots = 0;     // room in the table of a grouped product: 0, or a power of two from 32
  bool norm = false;        // A is RMS-normalised into shared memory, and stays there
  bool constant_b = false;  // no kernel that may still be running writes B, so it can be loaded at once

  // B is narrower than A. The consumers widen it in their registers, so it must take the rows.
  [[nodiscard]] WW_SHARED bool widened() const { return b.scaled() && !a.scaled(); }
  // A second loading warp puts scales in the stages.
  [[nodiscard]] WW_SHARED bool loads_scales() const { return b.block_scaled() && !b.packed(); }
};

// B is one plain matrix, and is not loaded early: see FirstRuns.
WW_SHARED bool has_first_runs(const Operands& operands) {
  return operands.expert_slots == 0 && !operands.widened() && !operands.constant_b &&
         operands.epilogue.columns_in() == 1;
}

struct KernelSpec {
  Tiling tiling;
  Operands operands;
};

constexpr int kWarpgroup = 128;
constexpr int kMmaRows = 64;
constexpr int kSlab = 64;  // 16-bit elements in a 128-byte swizzled row
constexpr int kSlabRowBytes = 128;
constexpr int kChunkBytes = kMmaRows * kSlabRowBytes;  // the output leaves in chunks of up to 64 x 64
constexpr int kGroupBytes = kWarpgroup * 16;           // a consumer's accumulators for 8 columns
constexpr int kMaxStages = 24;
constexpr int kNameBytes = 16;
constexpr int kMostTrims = 6;        // with more main loops, ptxas runs out of registers
constexpr int kWidestPartial = 128;  // columns
constexpr int kWidestUnqueued = 48;  // columns whose product is over before the next weights are widened
constexpr int kLongStepClocks = 512;
constexpr int kHalfSmBytes = 113 * 1024;  // two blocks of this size share an SM

constexpr int kMostNormRows = 4;
constexpr int kMostNormElements = 8192;
constexpr int kResidentBytes = 2 * kMostNormElements + 256;  // with what may be read past the last row

// The rows for which a folded norm makes room.
WW_SHARED int norm_rows(int m) { return m > 2 ? kMostNormRows : m; }

struct Geometry {
  int tile_m, tile_n;  // tile_n counts rows of B
  int out_n;           // columns of D: half of tile_n under swiglu
  int halves;          // of the tile's rows of B: 2 for gates and up projections, or else 1
  bool gated;
  int sharers;       // consumers that divide one tile's rows
  int blocks;        // of 64 rows, for each consumer
  int accumulators;  // registers for each thread
  int slab, slabs;   // elements of K in a swizzled row of A, and such rows in a stage
  int splits;        // 2 if promoted products are made for half of the columns at a time
  bool scales_sums;  // narrow weights' scales multiply each group's sums, which are fewer
  int scale_grain;   // rows of B that share a block scale in every tile
  // An expert's tile with few tokens multiplies only a multiple of `trim_step` columns, up to `widest_trim`.
  int trim_step, widest_trim;
  bool names_tiles;  // the producer leaves each tile's place beside its first stage
  int out_blocks, out_groups;
  int chunks_across, chunks, held_chunks;
  int multicast, cluster;
  int step_clocks;  // of the tensor cores
  bool paced;       // its steps are so long that the producer has time to spare
  bool may_alternate;
  bool placeable;  // a cluster fills a TPC, and a table may say which worker it is
  bool staggers;   // consumers finish a tile in turn, and each stores under the next one's last steps

  int a_bytes, b_bytes, stage_bytes;
  int b_half_bytes;               // from a stage's gates to its up weights
  int slab_scales, stage_scales;  // floats in shared memory, for 128 of K and for a stage: A's, then B's
  int tile_scales;                // for each consumer: its rows', then the columns'
  int unit_groups, units;         // what the blocks of a K split divide among them to add up
  int inbox_bytes;                // for each consumer
  bool inbox_in_stages, staging_in_stages;
  bool staging_by_stage;  // each consumer's output fits one stage, so it need not wait for the others
  int inbox_offset, sums_offset, staging_offset, scale_offset, table_offset, names_offset, resident_offset,
      barrier_offset, smem_bytes;

  int threads, blocks_per_sm;
  int entry_registers, producer_registers, consumer_registers;  // all 0 if none are moved
};

// The elements of K in a swizzled row.
WW_SHARED int slab_depth(OperandFormat format) { return kSlabRowBytes * 8 / bits(format.element); }

WW_SHARED int operand_bytes(int extent, bool major_mn, int slabs) {
  return (major_mn ? round_up(extent, kSlab) : extent) * slabs * kSlabRowBytes;
}

// Of whole strips, in one stage.
WW_SHARED int packed_bytes(OperandFormat format, int rows, int tile_k) {
  return static_cast<int>(PackedLayout{format}.matrix_bytes(rows, tile_k));
}

// An expert's last tile is loaded in boxes of this many rows: a quarter of the tile, or else less.
WW_SHARED int ragged_box_rows(int tile_m) {
  int rows = greater(8, tile_m / 32 * 8);
  while (tile_m % rows != 0) rows -= 8;
  return rows;
}

WW_SHARED void divide_tile(const KernelSpec& spec, Geometry& g) {
  const Tiling& t = spec.tiling;
  g.tile_m = t.swapped ? t.cols : t.rows;
  g.tile_n = t.swapped ? t.rows : t.cols;
  g.halves = spec.operands.epilogue.columns_in();
  g.gated = g.halves > 1;
  g.out_n = g.tile_n / g.halves;
  g.sharers = t.pingpong ? 1 : t.consumers / t.consumers_k;
  g.blocks = ceil_div(t.rows, kMmaRows * g.sharers);
  g.accumulators = g.blocks * t.cols / 2;
  g.slab = slab_depth(spec.operands.a);
  g.slabs = t.tile_k / g.slab;
  g.splits = spec.operands.promoted && t.cols > kWidestPartial ? 2 : 1;
  // That changes the last bits, so it is left to tiles which divide K, and change them anyway.
  const OperandFormat b = spec.operands.b;
  g.scales_sums =
      spec.operands.widened() && b.scale.depth == kScaleBlock &&
      (b.packed() ? t.consumers_k > 1 && g.accumulators <= 8
                  : (t.consumers_k * t.cluster_k > 1 || t.stream_k) && t.cols <= kWidestUnqueued &&
                        g.accumulators <= (t.consumers == 4 ? 8 : 32));
  g.scale_grain = lesser(greater(1, spec.operands.b.scale.rows), g.out_n & -g.out_n);
  g.out_blocks = g.gated && t.swapped ? g.blocks / 2 : g.blocks;
  g.out_groups = (g.gated && !t.swapped ? t.cols / 2 : t.cols) / 8;
  g.chunks_across = ceil_div(g.out_groups, 8);
  g.chunks = g.out_blocks * g.chunks_across;
  g.multicast = t.cluster_m * t.cluster_n;
  g.cluster = g.multicast * t.cluster_k;
  g.step_clocks = 2 * g.blocks * g.sharers * g.slabs * t.cols;
  // With three consumers, or a K that its cluster divides, the producer has no registers for it.
  g.paced = g.step_clocks >= kLongStepClocks * g.slabs && t.consumers < 3 && t.cluster_k == 1 &&
            spec.operands.expert_slots == 0 && !spec.operands.widened() && !spec.operands.constant_b &&
            !spec.operands.norm;
  g.staggers = g.sharers > 1 && t.cluster_k == 1 && spec.operands.expert_slots == 0 &&
               !spec.operands.widened() && !spec.operands.promoted;
  g.placeable = g.cluster == 2 && t.cluster_k == 1 && !t.stream_k && g.step_clocks >= kLongStepClocks;
  g.may_alternate = g.paced && !b.scaled() && !t.stream_k && (t.store == StoreMode::direct || t.staging > 0);
}

// To trim a tile, its consumers must know it beforehand. Those that widen are told, and a pingpong pair has
// time to look it up. Each width is a main loop of its own, and only a gated tile has registers for many.
WW_SHARED void trim_tile(const KernelSpec& spec, Geometry& g) {
  const Tiling& t = spec.tiling;
  const Operands& operands = spec.operands;
  if (operands.expert_slots == 0 || operands.a_major_m || !t.swapped || operands.a.scaled()) return;
  g.names_tiles = operands.widened();
  if (g.names_tiles ? t.cols > 64 : !t.pingpong) return;
  g.trim_step = g.names_tiles && g.gated ? 8 : round_up(ceil_div(t.cols, 4), 8);
  g.widest_trim = lesser(kMostTrims, (t.cols - 1) / g.trim_step) * g.trim_step;
}

WW_SHARED void lay_out_memory(const KernelSpec& spec, Geometry& g) {
  const Tiling& t = spec.tiling;
  g.a_bytes = spec.operands.norm ? 0 : operand_bytes(g.tile_m, spec.operands.a_major_m, g.slabs);
  if (spec.operands.b.packed()) {
    g.b_half_bytes = round_up(packed_bytes(spec.operands.b, g.out_n, t.tile_k), 128);
    g.b_bytes = round_up(g.halves * g.b_half_bytes, spec.operands.norm ? 128 : 1024);
  } else {
    g.b_half_bytes = g.out_n * kSlabRowBytes;
    g.b_bytes = operand_bytes(g.tile_n, spec.operands.b_major_n, t.tile_k / slab_depth(spec.operands.b));
  }
  g.stage_bytes = g.a_bytes + g.b_bytes;

  const bool direct = t.store == StoreMode::direct;
  g.unit_groups = direct ? 1 : 8;
  g.units = direct ? g.out_blocks * g.out_groups : g.chunks;
  g.inbox_bytes = ceil_div(g.units, t.cluster_k) * (t.cluster_k - 1) * g.unit_groups * g.halves * kGroupBytes;
  const int inboxes = t.consumers / t.consumers_k * g.inbox_bytes;
  g.inbox_in_stages = inboxes > 16 * 1024;  // a small one gets its own room, which saves a cluster barrier
  g.staging_in_stages = !direct && t.staging == 0;
  g.staging_by_stage =
      g.staging_in_stages && g.staggers && t.stages > t.consumers && g.chunks * kChunkBytes <= g.stage_bytes;

  // A short tile still makes the tensor cores read 64 rows, and they must stay inside the block's memory.
  const int pipeline = t.stages * g.stage_bytes + greater(0, kMmaRows - t.rows) * kSlabRowBytes;
  const int reused_by_inbox = g.inbox_in_stages ? inboxes : 0;
  int end =
      greater(pipeline, reused_by_inbox + (g.staging_in_stages ? t.consumers * g.chunks * kChunkBytes : 0));
  g.staging_offset = g.staging_in_stages ? reused_by_inbox : end;
  end += direct ? 0 : t.consumers * t.staging * kChunkBytes;
  g.inbox_offset = g.inbox_in_stages ? 0 : end;
  g.sums_offset = end + inboxes - reused_by_inbox;
  g.scale_offset = g.sums_offset + (t.consumers_k - 1) * g.sharers * g.accumulators / 4 * kGroupBytes;

  if (spec.operands.widened()) {
    g.slab_scales = spec.operands.loads_scales() ? g.tile_n : 0;
  } else if (spec.operands.b.block_scaled()) {
    g.slab_scales = g.tile_m + round_up(g.tile_n / g.scale_grain, 4);
  } else if (spec.operands.b.scaled()) {
    g.tile_scales = g.blocks * kMmaRows + t.cols;
  }
  g.stage_scales = t.tile_k / kScaleBlock * g.slab_scales;
  g.table_offset = g.scale_offset + 4 * (t.stages * g.stage_scales + t.consumers * g.tile_scales);
  g.names_offset = g.table_offset + 8 * spec.operands.expert_slots;
  g.resident_offset = g.names_offset + (g.names_tiles ? kNameBytes * t.stages : 0);
  g.barrier_offset = g.resident_offset + (spec.operands.norm ? kResidentBytes : 0);
  g.smem_bytes = g.barrier_offset + 8 * (2 * t.stages + t.consumers);
}

// Registers that a consumer's main loop fills with accumulators, two partial products and their scales,
// or with two batches of fragments and the codes of the next. ptxas gives a trimmed width's accumulators
// registers of their own there.
WW_SHARED int loop_registers(const KernelSpec& spec, const Geometry& g) {
  if (spec.operands.widened())
    return (g.scales_sums ? 2 : 1) * g.accumulators + g.blocks * g.widest_trim / 2 + 32 +
           (spec.operands.b.packed() ? 8 : 16);
  const Tiling& t = spec.tiling;
  const int cols = t.cols / g.splits;
  const int scales = 2 * (2 + (t.swapped ? cols / 4 : ceil_div(cols, g.scale_grain)));
  return g.accumulators + (spec.operands.promoted ? cols : 0) + (spec.operands.b.block_scaled() ? scales : 0);
}

WW_SHARED void share_registers(const KernelSpec& spec, Geometry& g) {
  const Tiling& t = spec.tiling;
  // What addresses, counters and the loads of a bias or addend leave of a consumer's share.
  const int for_data = (t.consumers == 3 ? 128 : 200) - (t.swapped ? spec.operands.epilogue.registers() : 0);
  const int in_loop = loop_registers(spec, g);
  if (t.store == StoreMode::overlapped) g.held_chunks = lesser(g.chunks, greater(0, for_data - in_loop) / 16);
  const int data = in_loop + 16 * g.held_chunks;
  // Registers move between whole warpgroups. Where none need to, there are only the warps that load.
  const int unmoved = (t.consumers == 3 ? 48 : 96) + (spec.operands.widened() ? 24 : 0);
  if (data > unmoved && (t.consumers == 2 || t.consumers == 3)) {
    g.entry_registers = t.consumers == 2 ? 168 : 128;
    g.producer_registers = t.consumers == 2 ? 40 : 32;
    g.consumer_registers = t.consumers == 2 ? 232 : 160;
  }
  const int loading_warps = spec.operands.loads_scales() ? 2 : 1;
  g.threads = t.consumers * kWarpgroup + (g.entry_registers > 0 ? kWarpgroup : 32 * loading_warps);
  const bool epilogue_loads = spec.operands.epilogue.registers() > 0 || spec.operands.b.scaled();
  // In the epilogue, by when the fragments are gone.
  const int most = spec.operands.widened() ? data - 16 : data + (epilogue_loads && t.swapped ? 24 : 0);
  const bool few_registers = (t.consumers == 1 && most <= 128) || (t.consumers == 2 && most <= 48);
  g.blocks_per_sm = few_registers && g.smem_bytes <= kHalfSmBytes ? 2 : 1;
}

WW_SHARED Geometry geometry_of(const KernelSpec& spec) {
  Geometry g{};
  divide_tile(spec, g);
  trim_tile(spec, g);
  lay_out_memory(spec, g);
  share_registers(spec, g);
  return g;
}

}  // namespace warpwright::gemm
