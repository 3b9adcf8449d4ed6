/* The interface of both native libraries. It follows ops.h and batches.h. cffi reads the three, joined, so they have
 * no preprocessor lines; C++ includes them through runtime/api.h.
 * Calls that return a status give GM_OK, or another with gm_last_error() set. */

enum { GM_ABI_VERSION = 8 };
enum gm_status { GM_OK, GM_FAILED, GM_OUT_OF_MEMORY };

/* ---- Programs: the ops of one step. ---- */

/* The next `ops` ops. With `tile` above 0 (CPU only), the cases are cut into `teams` runs. A thread takes a run, `tile`
 * cases at a time, through all the ops, and sums over cases are ready when the stage ends.
 * With 0, each op takes the whole minibatch.
 * Of a step's cases, cut evenly into `shares` runs, this rank's ops see only number `share`. */
typedef struct {
    int32_t ops, tile, teams;
    int32_t share, shares;
} gm_stage;

enum { GM_STREAMS = 5 }; /* of a GPU. The first is the main one, which a step begins and ends on */

/* How a GPU runs an op. */
typedef struct {
    int32_t stream;
    int32_t after[GM_STREAMS]; /* for each stream, an earlier op on it that must have finished; or -1 */
    int32_t huge;              /* a tensor has 2^31 values or more, which only the plain kernels can index */
    /* A join is a run of ops on one stream, any part of which one kernel may compute. */
    int32_t joined;      /* it is in the join of the op before it */
    int32_t last_reader; /* the last op to read its first result; a kernel that takes both need not write that */
} gm_turn;

typedef struct {
    const gm_op *ops;
    const gm_turn *turns; /* of each op; for a GPU only */
    const gm_stage *stages;
    const void *constants;
    int32_t op_count, stage_count;
    int32_t max_cases;
    int64_t constant_bytes, work_bytes, tile_bytes;
} gm_program;

/* ---- Engines ---- */

typedef struct {
    int32_t gpu;       /* negative: the fastest */
    int32_t threads;
    int32_t plain;     /* run only the single-source kernels of ops/ */
    int32_t profile;   /* time each op */
    int32_t denormals; /* a CPU keeps them, as a GPU does, though that is slow */
    char vectors[16];  /* a CPU instruction set; empty: the best that runs here */
    int32_t oldest_capability, oldest_driver; /* of a GPU that may be used: 75 for 7.5, and the driver's release */
} gm_settings;

typedef struct {
    char name[128];
    char vectors[16];
    int32_t gpu;
    int32_t bf16;         /* the hardware multiplies in bf16 */
    int32_t matrix_units; /* and has matrix units for it */
    int32_t library;      /* GM_LIBRARY is available */
    int32_t fp16, tf32;   /* the hardware multiplies in these */
    char identity[128];   /* of a GPU: the very card, and the versions of its driver and libraries */
    int64_t memory;       /* of a GPU, in bytes */
} gm_device;

typedef struct {
    double seconds;
    char kernel[64];
} gm_timing;

/* Ranks that work together, in rising order. */
typedef struct {
    const int32_t *members;
    int32_t size;
    uintptr_t communicator; /* MPI's, if this rank is a member */
} gm_group;

/* MPI as the process has already loaded and started it, so that the libraries build without it. */
typedef struct {
    const char *library; /* a loaded file in which, or below which, its functions are */
    uintptr_t in_place, sum, byte, int32, float32;
    const gm_group *groups; /* the first is all ranks */
    int32_t group_count, rank;
} gm_ranks;

typedef struct gm_engine gm_engine;

int32_t gm_abi_version(void);
const char *gm_last_error(void); /* of the calling thread */

int32_t gm_engine_create(const gm_settings *settings, gm_engine **engine, gm_device *device);
void gm_engine_destroy(gm_engine *engine);

/* Called by all ranks, once, before any program is added. They must then run the same batches. */
int32_t gm_engine_join(gm_engine *engine, const gm_ranks *ranks);

/* These need an engine with no batch under way. The state starts as zeros. */
int32_t gm_state_allocate(gm_engine *engine, int64_t bytes);
int32_t gm_state_write(gm_engine *engine, int64_t offset, const void *source, int64_t bytes);
int32_t gm_state_read(gm_engine *engine, int64_t offset, void *target, int64_t bytes);
int32_t gm_program_add(gm_engine *engine, const gm_program *program, int32_t *id);
int32_t gm_program_timing(gm_engine *engine, int32_t id, int32_t op, gm_timing *timing);

/* ---- For checking and timing a GPU's kernels. These too need an engine with no batch under way. ---- */

/* Each op has a list of candidates, and the last is its plain kernel. One may take the next ops of a join too. */
typedef struct {
    char name[64];
    int32_t ops;
} gm_candidate;

typedef struct {
    char name[64];
    int32_t ops;                   /* that it takes; 0 if an earlier op's kernel takes this one */
    int32_t candidate, candidates; /* its place in the op's list, and the list's length */
    int64_t staged_bytes;          /* what it moves, beyond reading each input and writing each result once */
    char trouble[512];             /* why a library gave no kernel where it should have; or empty */
} gm_kernel;

/* Of an op in steps of `cases` cases. `count` says how many there is room for, and then how many there are. */
int32_t gm_step_candidates(gm_engine *engine, int32_t program, int32_t cases, int32_t op, gm_candidate *candidates,
                           int32_t *count);
/* From now on, in such steps, op i takes the first of its candidates from firsts[i] on that gives a kernel, and
 * `kernels[i]` says which. With `in_order` those steps use one stream and no graph. */
int32_t gm_step_choose(gm_engine *engine, int32_t program, int32_t cases, const int32_t *firsts, int32_t in_order,
                       gm_kernel *kernels);
/* Runs one op's kernel in the batch's only step, and waits. The work space is kept from one op to the next.
 * A negative `op` runs the whole step as a batch would, through its graph; each kernel must have run alone before. */
int32_t gm_step_try(gm_engine *engine, int32_t program, int32_t op, const gm_batch *batch);
/* Launches an op's candidate `repeats` times in each of some rounds. */
typedef struct {
    int32_t op, candidate, repeats, rounds;
    int32_t in_graph; /* a round is one launch of a graph */
} gm_trial;

/* On the work space as gm_step_try has left it. `seconds` is the time of one launch in the median round (of two, the
 * shorter), or negative if the candidate gives no kernel. Its scratch memory is given back. */
int32_t gm_step_time(gm_engine *engine, int32_t program, const gm_trial *trial, const gm_batch *batch, double *seconds);
/* These reach the work space as it was left by that program's last op. */
int32_t gm_work_write(gm_engine *engine, int32_t program, int64_t offset, const void *source, int64_t bytes);
int32_t gm_work_read(gm_engine *engine, int32_t program, int64_t offset, void *target, int64_t bytes);

/* ---- Running ---- */

/* Returns at once. All that `batch` points to must stay as it is until the batch has finished. */
int32_t gm_batch_start(gm_engine *engine, int32_t program, const gm_batch *batch);
/* Names the batch that is likely to be started next, so that a GPU without ranks can upload it, and run it as soon as
 * the latest one ends. This changes no result. gm_batch_start takes it over if given the very same pointer,
 * gm_state_read gives the state from before it, and any call that needs the GPU takes it back.
 * Only one can be ahead. What it points to must stay as it is until the next batch that is started has finished. */
int32_t gm_batch_queue(gm_engine *engine, int32_t program, const gm_batch *batch);
/* Waits up to `milliseconds`. `steps` is how many ran, or -1 if the batch is still under way. */
int32_t gm_batch_finish(gm_engine *engine, int32_t milliseconds, int32_t *steps);
/* How many steps of the latest batch have begun, for a progress bar. Safe from any thread. */
int32_t gm_batch_steps_begun(gm_engine *engine);
/* Ends the batch under way after its current step; among ranks, on all of them a step later. Safe from any thread. */
void gm_batch_interrupt(gm_engine *engine);
