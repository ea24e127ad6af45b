/*
 * The C interface of nearpage, an embeddable storage engine. nearpage.hpp wraps it for C++, and
 * docs/c.md is its manual. cbindgen generates this file, so change its source in capi/src.
 *
 * These rules hold for every function:
 *
 * - It returns NEARPAGE_OK or another status, for which nearpage_message() gives the cause.
 * - A pointer must be NULL or valid for the call, and a handle must not be used once it has been
 *   closed. NULL gives NEARPAGE_INVALID_ARGUMENT, unless the function allows it or closes it.
 * - Results come last. A new handle is NULL after a failure. A pointer to a nearpage_commit may
 *   always be NULL.
 * - A worker belongs to the thread that opened it, as do its transactions, changes and cursors.
 *   Options are for one thread at a time. All other handles are for any number of threads.
 * - Handles may be closed in any order.
 * - Returned bytes have no alignment. They may be passed on to any call while they are valid.
 * - A callback must return. It must not throw, call longjmp() or end its thread.
 */

#ifndef NEARPAGE_H
#define NEARPAGE_H


#define NEARPAGE_MAJOR 0
#define NEARPAGE_MINOR 2
#define NEARPAGE_PATCH 0


#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * Opening: creates the relation if there is none of this name.
 */
#define NEARPAGE_CREATE (1 << 0)

/**
 * Opening: creates the relation, and gives NEARPAGE_RELATION_EXISTS if there is one of this name.
 */
#define NEARPAGE_CREATE_NEW (1 << 1)

/**
 * Opening: a relation that this call creates is not logged, so a crash after a change empties it.
 */
#define NEARPAGE_UNLOGGED (1 << 2)

/**
 * Strategy: nothing is read ahead. With no strategy, a run of consecutive pages starts readahead.
 */
#define NEARPAGE_RANDOM (1 << 8)

/**
 * Strategy: pages are read ahead from the first one on.
 */
#define NEARPAGE_SEQUENTIAL (1 << 9)

/**
 * Strategy: as NEARPAGE_SEQUENTIAL, and the pages soon leave the pool again.
 */
#define NEARPAGE_BULK_READ (1 << 10)

/**
 * Strategy: pages are written behind a loader, and soon leave the pool.
 */
#define NEARPAGE_BULK_WRITE (1 << 11)

/**
 * Range: goes through falling keys, from `to` down to `from`.
 */
#define NEARPAGE_BACKWARD (1 << 16)

/**
 * Range: leaves the key `from` out.
 */
#define NEARPAGE_EXCLUDE_FROM (1 << 17)

/**
 * Range: takes the key `to` in.
 */
#define NEARPAGE_INCLUDE_TO (1 << 18)

/**
 * Range: has the keys that start with `from`, and no `to`.
 */
#define NEARPAGE_PREFIX (1 << 19)

/**
 * Home: the pages' frames and page table are in the node's memory.
 */
#define NEARPAGE_ON_NODE (1 << 20)

/**
 * Home: their new extents also go to the drives that are attached to the node.
 */
#define NEARPAGE_ON_DRIVES (1 << 21)

/**
 * Home: the pages are on each node in turn, 256 at a time.
 */
#define NEARPAGE_SPREAD (1 << 22)

/**
 * Statistics: adds the counters of each worker.
 */
#define NEARPAGE_BY_WORKER (1 << 24)

/**
 * Statistics: adds the counters of each NUMA node.
 */
#define NEARPAGE_BY_NODE (1 << 25)

/**
 * Statistics: adds the counters of each relation that has been used.
 */
#define NEARPAGE_BY_RELATION (1 << 26)

/**
 * Worker: pins the thread, for good, to the next CPU of the engine's plan.
 */
#define NEARPAGE_PINNED (1 << 28)

/**
 * One run of a change, for its callback to use.
 */
typedef struct nearpage_change nearpage_change;

/**
 * The entries of a range of a tree, or the rows of a heap, in order. It holds no latch.
 */
typedef struct nearpage_cursor nearpage_cursor;

/**
 * An open volume with its buffer pool.
 */
typedef struct nearpage_engine nearpage_engine;

/**
 * A heap: rows in no order, each with an id of 64 bits.
 */
typedef struct nearpage_heap nearpage_heap;

/**
 * The settings of an engine. Opening one copies them.
 */
typedef struct nearpage_options nearpage_options;

/**
 * A named array of pages.
 */
typedef struct nearpage_relation nearpage_relation;

/**
 * A list of names, each with a value. A later version may add names, which a struct would not allow.
 */
typedef struct nearpage_report nearpage_report;

/**
 * Devices in memory with a volatile cache, whose power can be cut. They outlive an engine on them.
 */
typedef struct nearpage_simulator nearpage_simulator;

/**
 * All logged relations as they were at one point of the serial order. Writers never wait for its readers.
 */
typedef struct nearpage_snapshot nearpage_snapshot;

/**
 * An open transaction that belongs to no worker, and that any thread may keep.
 */
typedef struct nearpage_suspended nearpage_suspended;

/**
 * A serializable transaction over any trees and heaps of one engine. Its writes are private until it
 * commits, and its own reads see them. It holds no latch, so it may stay open for any time.
 */
typedef struct nearpage_tx nearpage_tx;

/**
 * A B+tree: an ordered map from keys to values.
 */
typedef struct nearpage_tree nearpage_tree;

/**
 * One thread's access to an engine, with its own I/O queue, freelist and log buffer.
 */
typedef struct nearpage_worker nearpage_worker;

/**
 * How a call has ended. The numbers never change, and later versions may add some. The library's
 * own are never negative, so those are free for your callbacks.
 */
typedef int32_t nearpage_status;

/**
 * Learns how far a long step, such as "ReplayingLog", has come. `done` ends at `total`.
 */
typedef void (*nearpage_progress_fn)(void *context, const char *step, uint64_t done, uint64_t total);

/**
 * The ticket of a commit, for which one can wait until it is durable. It is a plain value that any
 * thread may copy. One that is all zeros stands for no commit, and is durable.
 */
typedef struct nearpage_commit {
    uint64_t opaque[2];
} nearpage_commit;

/**
 * The function of a task. `index` counts the tasks from 0.
 */
typedef nearpage_status (*nearpage_task_fn)(void *context, size_t index);

/**
 * A key, a value, a row or a part of a page. `data` may be NULL if `size` is 0.
 */
typedef struct nearpage_bytes {
    const void *data;
    size_t size;
} nearpage_bytes;

/**
 * A key with its value.
 */
typedef struct nearpage_entry {
    struct nearpage_bytes key;
    struct nearpage_bytes value;
} nearpage_entry;

/**
 * The keys from `from`, inclusive, to `to`, exclusive. Keys sort as by memcmp(), and a key comes
 * before the longer ones that start with it. A range of zeros, or NULL in its place, has all keys.
 */
typedef struct nearpage_range {
    struct nearpage_bytes from;
    /**
     * There is no upper bound if its `data` is NULL.
     */
    struct nearpage_bytes to;
    /**
     * Any of NEARPAGE_BACKWARD, NEARPAGE_EXCLUDE_FROM, NEARPAGE_INCLUDE_TO and NEARPAGE_PREFIX.
     */
    uint32_t flags;
} nearpage_range;

/**
 * One run of a transaction. It returns NEARPAGE_OK to commit, and any other status to roll back.
 */
typedef nearpage_status (*nearpage_tx_fn)(void *context, struct nearpage_tx *tx);

/**
 * One run of a change. It returns NEARPAGE_OK to commit, and any other status to undo the run.
 */
typedef nearpage_status (*nearpage_change_fn)(void *context, struct nearpage_change *change);

/**
 * Sees a page's payload under a shared latch, which holds up its writers. It must not block, call the
 * engine, write the bytes or keep them. A status other than NEARPAGE_OK is returned to the caller.
 */
typedef nearpage_status (*nearpage_page_fn)(void *context,
                                            uint64_t page,
                                            struct nearpage_bytes payload);

/**
 * The call has succeeded.
 */
#define NEARPAGE_OK 0

/**
 * There is no such key, row or entry. It is an answer, and fails no transaction or change.
 */
#define NEARPAGE_NOT_FOUND 1

/**
 * A cursor or a report has no more entries.
 */
#define NEARPAGE_END 2

/**
 * An argument is NULL, has an unknown flag or is otherwise unfit.
 */
#define NEARPAGE_INVALID_ARGUMENT 3

/**
 * A handle was used on another thread than its worker's. The call did nothing, even if it was a
 * close.
 */
#define NEARPAGE_WRONG_THREAD 4

/**
 * Another task is waiting inside a call on this handle. The call did nothing, even if it was a
 * close.
 */
#define NEARPAGE_IN_USE 5

/**
 * The transaction or change that the handle belongs to has ended.
 */
#define NEARPAGE_EXPIRED 6

/**
 * The library has met a bug of its own. A transaction or change in which that happens cannot
 * commit.
 */
#define NEARPAGE_PANIC 7

/**
 * The engine gave an error for which this interface has no status.
 */
#define NEARPAGE_UNKNOWN 8

/**
 * A callback gave up. The library leaves this status to callbacks, as it does all negative ones.
 */
#define NEARPAGE_ABORTED 9

/**
 * Another commit has changed what the transaction read. It has changed nothing, and can run again.
 */
#define NEARPAGE_CONFLICT 10

/**
 * The change must run again. Return this from its callback.
 */
#define NEARPAGE_RESTART 11

/**
 * The engine has been closed.
 */
#define NEARPAGE_CLOSED 12

/**
 * The engine or a worker was called from inside a change or a visit to a page.
 */
#define NEARPAGE_NESTED 13

/**
 * A setting is unknown, is outside its limits, or contradicts the volume or the machine.
 */
#define NEARPAGE_INVALID_SETTING 14

/**
 * A tree, a heap or a relation refused its input.
 */
#define NEARPAGE_INVALID_INPUT 15

/**
 * The machine refused memory, a CPU, a thread or a driver.
 */
#define NEARPAGE_UNAVAILABLE 16

/**
 * The path holds other data, which was left as it is.
 */
#define NEARPAGE_NOT_A_VOLUME 17

/**
 * There is no volume, and `must_exist` forbade making one.
 */
#define NEARPAGE_NO_VOLUME 18

/**
 * A raw device holds no volume, and `format_raw` is not set.
 */
#define NEARPAGE_UNFORMATTED 19

/**
 * A device is in use, carries somebody else's data, or is unfit.
 */
#define NEARPAGE_REFUSED 20

/**
 * A newer version wrote the volume.
 */
#define NEARPAGE_UNSUPPORTED_FORMAT 21

/**
 * A device of the volume was not named, or does not exist.
 */
#define NEARPAGE_MISSING_DEVICE 22

/**
 * A device is in the wrong place, of another volume, or an outdated copy.
 */
#define NEARPAGE_WRONG_DEVICE 23

/**
 * Another engine has the volume open.
 */
#define NEARPAGE_LOCKED 24

/**
 * No device has room. Reads go on, and so do changes to existing pages.
 */
#define NEARPAGE_DISK_FULL 25

/**
 * A device reported an error.
 */
#define NEARPAGE_IO 26

/**
 * A page fails its checksum, or is newer than the end of the log.
 */
#define NEARPAGE_DAMAGED_PAGE 27

/**
 * The volume's own records are damaged.
 */
#define NEARPAGE_DAMAGED_VOLUME 28

/**
 * A durable part of the log is unreadable.
 */
#define NEARPAGE_DAMAGED_LOG 29

/**
 * A tree or a heap contradicts itself.
 */
#define NEARPAGE_DAMAGED_STRUCTURE 30

/**
 * The log is full, and the checkpoint that would free it is stuck.
 */
#define NEARPAGE_LOG_FULL 31

/**
 * One change or transaction wrote both logged and unlogged relations.
 */
#define NEARPAGE_MIXED_CHANGE 32

/**
 * The commit belongs to another engine.
 */
#define NEARPAGE_FOREIGN_COMMIT 33

/**
 * The relation belongs to another engine.
 */
#define NEARPAGE_FOREIGN_RELATION 34

/**
 * The relation holds another structure than the one asked for.
 */
#define NEARPAGE_WRONG_KIND 35

/**
 * A newer version wrote the tree or the heap.
 */
#define NEARPAGE_UNSUPPORTED_STRUCTURE 36

/**
 * No relation has this name.
 */
#define NEARPAGE_NO_SUCH_RELATION 37

/**
 * A relation has this name already.
 */
#define NEARPAGE_RELATION_EXISTS 38

/**
 * The relation has been dropped.
 */
#define NEARPAGE_DROPPED 39

/**
 * The page lies past the end of its relation.
 */
#define NEARPAGE_PAGE_OUT_OF_RANGE 40

/**
 * The page is free.
 */
#define NEARPAGE_PAGE_FREE 41

/**
 * The change has the page open already.
 */
#define NEARPAGE_PAGE_IN_USE 42

/**
 * An access reached past the payload of a page.
 */
#define NEARPAGE_OUT_OF_BOUNDS 43

/**
 * A key, a value or a row is too long.
 */
#define NEARPAGE_TOO_LARGE 44

/**
 * The change touched more pages than it may latch.
 */
#define NEARPAGE_CHANGE_TOO_LARGE 45

/**
 * The call would take the transaction past its size, and did nothing.
 */
#define NEARPAGE_TRANSACTION_TOO_LARGE 46

/**
 * There was no room for the old pages that the snapshot needs.
 */
#define NEARPAGE_SNAPSHOT_TOO_OLD 47

/**
 * The relation was unlogged when the snapshot was taken.
 */
#define NEARPAGE_NOT_IN_SNAPSHOT 48

/**
 * Every frame of the pool stayed latched.
 */
#define NEARPAGE_POOL_EXHAUSTED 49

/**
 * The worker threads have no place for another job.
 */
#define NEARPAGE_OVERLOADED 50

/**
 * The volume was opened with `read_only`, and the call would write.
 */
#define NEARPAGE_READ_ONLY 51

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The cause of a status, and its fix if there is one. Only the last failure of each thread or task has
 * its cause kept, and the text lasts until the next one. For another status it is the status's name.
 */
const char *nearpage_message(nearpage_status status);

/**
 * The name of a status, such as "NEARPAGE_CONFLICT". The text lasts for ever.
 */
const char *nearpage_status_name(nearpage_status status);

/**
 * The version of the library that is running, such as "0.2.0".
 */
const char *nearpage_version(void);

/**
 * Makes the default settings, to which a path must be added.
 */
nearpage_status nearpage_options_open(struct nearpage_options **options);

/**
 * Sets a setting by name, as in ("path", "bank.db"), ("pool_size", "4GiB") or ("must_exist", "true").
 * Each "path" adds a device. The manual lists the names, as does the message for an unknown one.
 * Limits are checked when the engine is opened.
 */
nearpage_status nearpage_options_set(struct nearpage_options *options,
                                     const char *name,
                                     const char *value);

/**
 * As nearpage_options_set(), for a size in bytes, a count, or a truth value of 0 or 1.
 */
nearpage_status nearpage_options_set_number(struct nearpage_options *options,
                                            const char *name,
                                            uint64_t value);

/**
 * Has the long steps of opening, closing and a backup call `observe`, on the calling thread and perhaps
 * many times a second. It must not open or close an engine. `context` must last as long as the options,
 * and as any engine that they open.
 */
nearpage_status nearpage_options_on_progress(struct nearpage_options *options,
                                             nearpage_progress_fn observe,
                                             void *context);

/**
 * Puts the volume on simulated devices, in place of paths and a driver.
 */
nearpage_status nearpage_options_storage(struct nearpage_options *options,
                                         const struct nearpage_simulator *simulator);

/**
 * Frees the settings.
 */
nearpage_status nearpage_options_close(struct nearpage_options *options);

/**
 * Makes empty devices, for nearpage_options_storage(). The seed fixes how they split and order transfers.
 */
nearpage_status nearpage_simulator_open(size_t devices,
                                        uint64_t seed,
                                        struct nearpage_simulator **simulator);

/**
 * Cuts the power once so many more operations have begun. From then on each one fails.
 */
nearpage_status nearpage_simulator_cut_power(struct nearpage_simulator *simulator,
                                             uint64_t operations);

/**
 * Makes new devices in one state that a power cut could leave now: unflushed writes are lost,
 * reordered or torn, as the seed decides.
 */
nearpage_status nearpage_simulator_after_power_loss(const struct nearpage_simulator *simulator,
                                                    uint64_t seed,
                                                    struct nearpage_simulator **survivor);

/**
 * Closes the handle. The devices last for as long as options or an engine use them.
 */
nearpage_status nearpage_simulator_close(struct nearpage_simulator *simulator);

/**
 * Opens a volume and recovers it if it was not closed, or creates one if there is none.
 */
nearpage_status nearpage_engine_open(const struct nearpage_options *options,
                                     struct nearpage_engine **engine);

/**
 * Makes everything durable and lets go of the volume. The handle is gone even if this fails.
 *
 * Other threads may still be using workers, whose calls then give NEARPAGE_CLOSED, but no call may be
 * under way on this handle itself. The pool's memory goes once all other handles have been closed too.
 */
nearpage_status nearpage_engine_close(struct nearpage_engine *engine);

/**
 * Ends the engine as a crash of the process would, so that the next open recovers. The volume stays
 * locked until all workers and snapshots have been closed.
 */
nearpage_status nearpage_engine_abandon(struct nearpage_engine *engine);

/**
 * Gives the space of free pages, and all that no relation uses, back to the filesystem.
 */
nearpage_status nearpage_engine_shrink(struct nearpage_engine *engine);

/**
 * Copies a snapshot of all logged relations into a new, closed volume, while others go on writing. `to`
 * names its devices, which must be blank, and may have a callback for the progress.
 *
 * The report, unless that is NULL, tells the counts "relations" and "pages", and has the list "emptied"
 * of the unlogged relations, which the copy has without their pages.
 */
nearpage_status nearpage_engine_backup(struct nearpage_engine *engine,
                                       const struct nearpage_options *to,
                                       struct nearpage_report **report);

/**
 * Takes a snapshot, which shows every commit that has returned. Read it through nearpage_tree_at(),
 * nearpage_heap_at() and nearpage_relation_at().
 */
nearpage_status nearpage_snapshot_open(struct nearpage_engine *engine,
                                       struct nearpage_snapshot **snapshot);

/**
 * Closes the handle. Writers keep old pages until the handles and cursors at the snapshot are closed too.
 */
nearpage_status nearpage_snapshot_close(struct nearpage_snapshot *snapshot);

/**
 * Reads the counters, such as "hits", "misses", "conflicts" and "log_bytes", without stopping anyone.
 * NEARPAGE_BY_WORKER, NEARPAGE_BY_NODE and NEARPAGE_BY_RELATION add names such as "worker.3.hits",
 * "node.0.hits" and "relation.accounts.hits".
 */
nearpage_status nearpage_engine_statistics(const struct nearpage_engine *engine,
                                           uint32_t flags,
                                           struct nearpage_report **report);

/**
 * Tells the sizes "page_size", "payload_size", "frames" and "memory_budget", the list "relations", and
 * what the machine has granted: "io", "polling", "direct", "registered_buffers", "memory",
 * "hugepage_share", "partitions", "cleaners" and the lists "nodes", "devices" and "fallbacks".
 */
nearpage_status nearpage_engine_describe(const struct nearpage_engine *engine,
                                         struct nearpage_report **report);

/**
 * Tells what opening found: "was_interrupted", "log_bytes", "records", "written_pages",
 * "microseconds" and the lists "emptied", "repairs" and "damaged_pages".
 */
nearpage_status nearpage_engine_recovery(const struct nearpage_engine *engine,
                                         struct nearpage_report **report);

/**
 * Tells a relation's "name", "kind", "is_logged", "payload_size", "pages" and "resident_pages". The
 * last takes a look at each of its pages in the pool.
 */
nearpage_status nearpage_relation_describe(const struct nearpage_relation *relation,
                                           struct nearpage_report **report);

/**
 * A value as text, which lasts as long as the report, or NEARPAGE_NOT_FOUND. A list has its length
 * under its own name, and its items under "NAME.0" and so on.
 */
nearpage_status nearpage_report_text(const struct nearpage_report *report,
                                     const char *name,
                                     const char **text);

/**
 * A value that is a whole number, or 0 or 1 for a truth value, or NEARPAGE_NOT_FOUND.
 */
nearpage_status nearpage_report_number(const struct nearpage_report *report,
                                       const char *name,
                                       uint64_t *number);

/**
 * The name and text of the entry with this index, or NEARPAGE_END. Either pointer may be NULL.
 */
nearpage_status nearpage_report_entry(const struct nearpage_report *report,
                                      size_t index,
                                      const char **name,
                                      const char **text);

/**
 * Frees a report.
 */
nearpage_status nearpage_report_close(struct nearpage_report *report);

/**
 * Opens a tree by its name, which has 1 to 255 bytes of UTF-8. The flags are any of NEARPAGE_CREATE,
 * NEARPAGE_CREATE_NEW and NEARPAGE_UNLOGGED, and a strategy. A creation is durable with any later commit.
 */
nearpage_status nearpage_tree_open(struct nearpage_engine *engine,
                                   const char *name,
                                   uint32_t flags,
                                   struct nearpage_tree **tree);

/**
 * Opens a heap, as nearpage_tree_open() does a tree.
 */
nearpage_status nearpage_heap_open(struct nearpage_engine *engine,
                                   const char *name,
                                   uint32_t flags,
                                   struct nearpage_heap **heap);

/**
 * Opens a relation of raw pages, as nearpage_tree_open() does a tree.
 *
 * `kind` is a tag of your own, which a new relation gets and an existing one must have. With a kind
 * of 0 and without NEARPAGE_CREATE, any relation opens, also that of a tree or a heap.
 */
nearpage_status nearpage_relation_open(struct nearpage_engine *engine,
                                       const char *name,
                                       uint32_t kind,
                                       uint32_t flags,
                                       struct nearpage_relation **relation);

/**
 * Opens a handle on the tree as it was at a snapshot. Any worker can read through it, outside a
 * transaction or a change. It keeps the snapshot alive.
 */
nearpage_status nearpage_tree_at(const struct nearpage_tree *tree,
                                 const struct nearpage_snapshot *snapshot,
                                 struct nearpage_tree **old);

/**
 * As nearpage_tree_at(), for a heap.
 */
nearpage_status nearpage_heap_at(const struct nearpage_heap *heap,
                                 const struct nearpage_snapshot *snapshot,
                                 struct nearpage_heap **old);

/**
 * As nearpage_tree_at(), for a relation.
 */
nearpage_status nearpage_relation_at(const struct nearpage_relation *relation,
                                     const struct nearpage_snapshot *snapshot,
                                     struct nearpage_relation **old);

/**
 * The tree's relation, to drop it, to make it logged or to truncate it to 0 pages. It is part of the
 * tree's handle, so do not close it. NULL gives NULL.
 */
const struct nearpage_relation *nearpage_tree_relation(const struct nearpage_tree *tree);

/**
 * As nearpage_tree_relation(), for a heap.
 */
const struct nearpage_relation *nearpage_heap_relation(const struct nearpage_heap *heap);

/**
 * One more than the highest page number. Free pages count.
 */
nearpage_status nearpage_relation_pages(const struct nearpage_relation *relation, uint64_t *pages);

/**
 * Cuts a relation down to its first pages.
 */
nearpage_status nearpage_relation_truncate(struct nearpage_engine *engine,
                                           const struct nearpage_relation *relation,
                                           uint64_t pages,
                                           struct nearpage_commit *commit);

/**
 * Removes a relation. Its handles then give NEARPAGE_DROPPED, and must still be closed.
 */
nearpage_status nearpage_relation_drop(struct nearpage_engine *engine,
                                       const struct nearpage_relation *relation,
                                       struct nearpage_commit *commit);

/**
 * Makes an unlogged relation logged, for good. When this returns, all that it holds is durable.
 */
nearpage_status nearpage_relation_make_logged(struct nearpage_engine *engine,
                                              const struct nearpage_relation *relation);

/**
 * Writes a relation's changed pages, and takes those that nobody is using out of the pool.
 */
nearpage_status nearpage_relation_evict(struct nearpage_engine *engine,
                                        const struct nearpage_relation *relation);

/**
 * Closes the handle. The transactions and cursors that are using the tree go on.
 */
nearpage_status nearpage_tree_close(struct nearpage_tree *tree);

/**
 * As nearpage_tree_close(), for a heap.
 */
nearpage_status nearpage_heap_close(struct nearpage_heap *heap);

/**
 * As nearpage_tree_close(), for a relation.
 */
nearpage_status nearpage_relation_close(struct nearpage_relation *relation);

/**
 * Attaches the calling thread to an engine. The flags are 0 or NEARPAGE_PINNED.
 */
nearpage_status nearpage_worker_open(struct nearpage_engine *engine,
                                     uint32_t flags,
                                     struct nearpage_worker **worker);

/**
 * The worker's number in the statistics, and the NUMA node whose frames it prefers. Either pointer may
 * be NULL.
 */
nearpage_status nearpage_worker_identify(const struct nearpage_worker *worker,
                                         uint64_t *id,
                                         uint32_t *node);

/**
 * Runs `count` tasks on this thread until all have returned, and gives the first status, by index,
 * that is not NEARPAGE_OK. This is how one thread keeps many misses and commits in flight.
 *
 * A task makes the ordinary calls, with this worker. When one has to wait for a read, for the log or
 * for a lease, the other tasks run meanwhile. So hold no mutex across a call, since the task that next
 * wants it would block the whole thread.
 *
 * Each task has a stack with `stack_size` bytes for its own frames, or 256 KiB if that is 0. Only the
 * part that is used takes memory. A task that overflows it meets a guard page.
 */
nearpage_status nearpage_worker_run_tasks(struct nearpage_worker *worker,
                                          size_t count,
                                          size_t stack_size,
                                          nearpage_task_fn body,
                                          void *context);

/**
 * The index of the worker's task that is making the call, or NEARPAGE_NOT_FOUND outside its tasks. Tasks
 * share their thread's locals, so this is how to find what each keeps for itself, such as its transaction.
 */
nearpage_status nearpage_worker_task_index(const struct nearpage_worker *worker,
                                           size_t *index);

/**
 * Lets the worker's other tasks run. A task that only hits never does so by itself. Outside a task,
 * and inside a change or a visit to a page, it does nothing.
 */
nearpage_status nearpage_worker_yield(struct nearpage_worker *worker);

/**
 * Closes the handle, which only its own thread can do. The worker's open transactions and cursors go
 * on, and it is detached when the last of them has ended.
 */
nearpage_status nearpage_worker_close(struct nearpage_worker *worker);

/**
 * Returns once a commit, of any worker, will survive a power loss. All who wait at the same time share
 * one flush. After a failure nobody knows whether it will, and the engine takes no more logged changes.
 */
nearpage_status nearpage_worker_wait_durable(struct nearpage_worker *worker,
                                             struct nearpage_commit commit);

/**
 * A ticket that covers every commit so far. A read can see a commit that is not yet durable, so wait
 * for this before you pass on what was read.
 */
nearpage_status nearpage_worker_latest_commit(const struct nearpage_worker *worker,
                                              struct nearpage_commit *commit);

/**
 * The one of two tickets of an engine that covers both.
 */
struct nearpage_commit nearpage_commit_max(struct nearpage_commit first,
                                           struct nearpage_commit second);

/**
 * Whether a commit will survive a power loss. It is false for one of another engine.
 */
nearpage_status nearpage_engine_is_durable(const struct nearpage_engine *engine,
                                           struct nearpage_commit commit,
                                           bool *is_durable);

/**
 * As nearpage_worker_wait_durable(), for a thread that has no worker. It blocks the thread, also in a task.
 */
nearpage_status nearpage_engine_wait_durable(struct nearpage_engine *engine,
                                             struct nearpage_commit commit);

/**
 * Returns once every commit, creation, truncate and drop so far is durable.
 */
nearpage_status nearpage_engine_sync(struct nearpage_engine *engine);

/**
 * As nearpage_engine_sync(), and writes every page that has been changed so far.
 */
nearpage_status nearpage_engine_flush(struct nearpage_engine *engine);

/**
 * Makes a checkpoint now, so that a recovery has nothing from before this call to replay.
 */
nearpage_status nearpage_engine_checkpoint(struct nearpage_engine *engine);

/**
 * The value of a key, or NEARPAGE_NOT_FOUND. `value` may be NULL.
 *
 * The bytes last until the worker's next nearpage_tree_get() or nearpage_heap_get() has returned. Each
 * task has its own.
 */
nearpage_status nearpage_tree_get(struct nearpage_worker *worker,
                                  const struct nearpage_tree *tree,
                                  struct nearpage_bytes key,
                                  struct nearpage_bytes *value);

/**
 * Gets `count` values at once, so that their misses in the CPU's cache and in the pool overlap. Together
 * they are no snapshot. The value of an absent key has NULL as its `data`, which an empty one has not.
 *
 * The bytes last until the worker's next batch has returned. Each task has its own. `keys` and `values` may
 * be one array.
 */
nearpage_status nearpage_tree_get_many(struct nearpage_worker *worker,
                                       const struct nearpage_tree *tree,
                                       const struct nearpage_bytes *keys,
                                       size_t count,
                                       struct nearpage_bytes *values);

/**
 * A row, or NEARPAGE_NOT_FOUND, as nearpage_tree_get() gives a value.
 */
nearpage_status nearpage_heap_get(struct nearpage_worker *worker,
                                  const struct nearpage_heap *heap,
                                  uint64_t id,
                                  struct nearpage_bytes *row);

/**
 * Appends entries in full leaves, nearly all of which bypass the log. The keys must rise, and be above
 * all keys in the tree. Pass a megabyte or more at a time.
 *
 * It commits many changes, so a crash or a failure leaves the entries up to some point. It blocks the
 * thread, also in a task.
 */
nearpage_status nearpage_tree_load(struct nearpage_worker *worker,
                                   const struct nearpage_tree *tree,
                                   const struct nearpage_entry *entries,
                                   size_t count,
                                   struct nearpage_commit *commit);

/**
 * Checks every page of a tree that nobody is changing. The report, unless that is NULL, tells its
 * "entries", "pages" and "height".
 */
nearpage_status nearpage_tree_verify(struct nearpage_worker *worker,
                                     const struct nearpage_tree *tree,
                                     struct nearpage_report **report);

/**
 * As nearpage_tree_verify(), for a heap.
 */
nearpage_status nearpage_heap_verify(struct nearpage_worker *worker,
                                     const struct nearpage_heap *heap,
                                     struct nearpage_report **report);

/**
 * Opens a cursor over a range of keys, which is copied. It sees exactly once each key that exists from
 * its start to its end. The values are from different moments, unless the tree is at a snapshot.
 */
nearpage_status nearpage_tree_range(struct nearpage_worker *worker,
                                    const struct nearpage_tree *tree,
                                    const struct nearpage_range *range,
                                    struct nearpage_cursor **cursor);

/**
 * As nearpage_tree_range(), over all rows of a heap in the order of their ids. The flags are a strategy.
 */
nearpage_status nearpage_heap_scan(struct nearpage_worker *worker,
                                   const struct nearpage_heap *heap,
                                   uint32_t flags,
                                   struct nearpage_cursor **cursor);

/**
 * The next entry, or NEARPAGE_END. Either pointer may be NULL. After a failure, the next call tries again.
 *
 * The bytes last until the cursor's next step or seek, or until it, its transaction or its change ends.
 * In a heap, the key is the row's id as 8 big-endian bytes.
 */
nearpage_status nearpage_cursor_next(struct nearpage_cursor *cursor,
                                     struct nearpage_bytes *key,
                                     struct nearpage_bytes *value);

/**
 * As nearpage_cursor_next(), for a cursor over a heap.
 */
nearpage_status nearpage_cursor_next_row(struct nearpage_cursor *cursor,
                                         uint64_t *id,
                                         struct nearpage_bytes *row);

/**
 * Makes the next entry the one with this key, or the nearest beyond it in the cursor's direction. The
 * key may lie ahead or behind, but the cursor stays within its range.
 */
nearpage_status nearpage_cursor_seek(struct nearpage_cursor *cursor,
                                     struct nearpage_bytes key);

/**
 * Frees a cursor, before or after the end of its transaction or change.
 */
nearpage_status nearpage_cursor_close(struct nearpage_cursor *cursor);

/**
 * Opens a transaction. A worker may have any number open.
 *
 * Its reads see the latest commits, so two of them may come from different moments. The commit then
 * fails, so act on what you read only once it has committed, even if you wrote nothing.
 */
nearpage_status nearpage_tx_begin(struct nearpage_worker *worker, struct nearpage_tx **tx);

/**
 * Applies all writes or none, and closes the handle either way. It gives NEARPAGE_CONFLICT if a row or
 * range that was read has changed. It does not wait until the commit is durable.
 */
nearpage_status nearpage_tx_commit(struct nearpage_tx *tx,
                                   struct nearpage_commit *commit);

/**
 * Discards the writes, and closes the handle.
 */
nearpage_status nearpage_tx_rollback(struct nearpage_tx *tx);

/**
 * Runs `body` in a transaction and commits that, again and again until there is no conflict. One that
 * keeps losing takes a lease on what it reads, so unlike a loop of your own it does not starve.
 *
 * Another status of `body` is returned only if all that it read still holds, since rows from different
 * moments may have caused it. With NEARPAGE_CONFLICT it asks to run again. It must not end the transaction.
 */
nearpage_status nearpage_tx_run(struct nearpage_worker *worker,
                                nearpage_tx_fn body,
                                void *context,
                                struct nearpage_commit *commit);

/**
 * Detaches a transaction from its worker, for instance during a client's round trip. This closes `tx`,
 * and ends its cursors and the bytes that it has returned.
 */
nearpage_status nearpage_tx_suspend(struct nearpage_tx *tx,
                                    struct nearpage_suspended **suspended);

/**
 * Goes on with a transaction, on any worker of the same engine. If this succeeds, it closes `suspended`.
 */
nearpage_status nearpage_tx_resume(struct nearpage_worker *worker,
                                   struct nearpage_suspended *suspended,
                                   struct nearpage_tx **tx);

/**
 * Rolls a suspended transaction back.
 */
nearpage_status nearpage_suspended_close(struct nearpage_suspended *suspended);

/**
 * The value of a key, or NEARPAGE_NOT_FOUND. `value` may be NULL.
 *
 * The bytes that a transaction's gets return last until it ends, and each get keeps a copy until then.
 */
nearpage_status nearpage_tx_get(struct nearpage_tx *tx,
                                const struct nearpage_tree *tree,
                                struct nearpage_bytes key,
                                struct nearpage_bytes *value);

/**
 * As nearpage_tx_get(), for `size` bytes from `offset` on, cut off at the value's end. A change of the
 * other bytes is no conflict.
 */
nearpage_status nearpage_tx_get_part(struct nearpage_tx *tx,
                                     const struct nearpage_tree *tree,
                                     struct nearpage_bytes key,
                                     size_t offset,
                                     size_t size,
                                     struct nearpage_bytes *value);

/**
 * As nearpage_tree_get_many(), in a transaction.
 */
nearpage_status nearpage_tx_get_many(struct nearpage_tx *tx,
                                     const struct nearpage_tree *tree,
                                     const struct nearpage_bytes *keys,
                                     size_t count,
                                     struct nearpage_bytes *values);

/**
 * Opens a cursor that sees the transaction's own writes. The transaction depends only on the keys that
 * the cursor has gone through.
 *
 * A transaction may have many cursors, and make any call between their steps. The step after such a
 * call descends the tree again, and counts as a new range in the transaction's size.
 */
nearpage_status nearpage_tx_range(struct nearpage_tx *tx,
                                  const struct nearpage_tree *tree,
                                  const struct nearpage_range *range,
                                  struct nearpage_cursor **cursor);

/**
 * Sets the value of a key, whether that exists or not. Like all writes of a transaction it reads
 * nothing, and so never misses or conflicts.
 */
nearpage_status nearpage_tx_insert(struct nearpage_tx *tx,
                                   const struct nearpage_tree *tree,
                                   struct nearpage_bytes key,
                                   struct nearpage_bytes value);

/**
 * Overwrites a value from `offset` on, and logs only those bytes. If the key is absent at the commit, or
 * its value is too short, the commit gives NEARPAGE_INVALID_INPUT.
 */
nearpage_status nearpage_tx_update(struct nearpage_tx *tx,
                                   const struct nearpage_tree *tree,
                                   struct nearpage_bytes key,
                                   size_t offset,
                                   struct nearpage_bytes bytes);

/**
 * Removes a key, if it exists at the commit.
 */
nearpage_status nearpage_tx_remove(struct nearpage_tx *tx,
                                   const struct nearpage_tree *tree,
                                   struct nearpage_bytes key);

/**
 * As nearpage_tx_get(), for a row.
 */
nearpage_status nearpage_tx_get_row(struct nearpage_tx *tx,
                                    const struct nearpage_heap *heap,
                                    uint64_t id,
                                    struct nearpage_bytes *row);

/**
 * As nearpage_tx_get_part(), for a row.
 */
nearpage_status nearpage_tx_get_row_part(struct nearpage_tx *tx,
                                         const struct nearpage_heap *heap,
                                         uint64_t id,
                                         size_t offset,
                                         size_t size,
                                         struct nearpage_bytes *row);

/**
 * As nearpage_tx_range(), over all rows of a heap in the order of their ids.
 */
nearpage_status nearpage_tx_scan(struct nearpage_tx *tx,
                                 const struct nearpage_heap *heap,
                                 struct nearpage_cursor **cursor);

/**
 * Adds a row, and gives the id that it will have. If `id` is NULL, none is reserved, which is cheaper
 * and cannot conflict.
 */
nearpage_status nearpage_tx_insert_row(struct nearpage_tx *tx,
                                       const struct nearpage_heap *heap,
                                       struct nearpage_bytes row,
                                       uint64_t *id);

/**
 * As nearpage_tx_update(), for a row.
 */
nearpage_status nearpage_tx_update_row(struct nearpage_tx *tx,
                                       const struct nearpage_heap *heap,
                                       uint64_t id,
                                       size_t offset,
                                       struct nearpage_bytes bytes);

/**
 * Gives a row new contents of any length. If it is absent at the commit, that gives NEARPAGE_INVALID_INPUT.
 */
nearpage_status nearpage_tx_replace_row(struct nearpage_tx *tx,
                                        const struct nearpage_heap *heap,
                                        uint64_t id,
                                        struct nearpage_bytes row);

/**
 * Removes a row, if it exists at the commit. A later row may get its id.
 */
nearpage_status nearpage_tx_remove_row(struct nearpage_tx *tx,
                                       const struct nearpage_heap *heap,
                                       uint64_t id);

/**
 * Runs a change over raw pages, trees and heaps: all of its writes happen or none does, also across a
 * crash, and what it read still held at that moment. It conflicts by page, and costs less than a transaction.
 *
 * `body` holds latches, so it must not block, and may call the engine only through `change`. It runs
 * again after a conflict, and in a task after a miss, so it should have no other effects. Return each
 * failure of a call from it, above all NEARPAGE_RESTART. A run that will be repeated may see pages that do
 * not fit together, so `body`'s status is returned only if all that it read still holds.
 */
nearpage_status nearpage_change_run(struct nearpage_worker *worker,
                                    nearpage_change_fn body,
                                    void *context,
                                    struct nearpage_commit *commit);

/**
 * The value of a key, or NEARPAGE_NOT_FOUND. `value` may be NULL. The bytes that a change's gets return
 * last until its callback returns.
 */
nearpage_status nearpage_change_get(struct nearpage_change *change,
                                    const struct nearpage_tree *tree,
                                    struct nearpage_bytes key,
                                    struct nearpage_bytes *value);

/**
 * As nearpage_tree_get_many(), in a change.
 */
nearpage_status nearpage_change_get_many(struct nearpage_change *change,
                                         const struct nearpage_tree *tree,
                                         const struct nearpage_bytes *keys,
                                         size_t count,
                                         struct nearpage_bytes *values);

/**
 * Opens a cursor in a change, which commits only if no key has come or gone in the part that was read.
 * The change's own writes show only in leaves that the cursor has yet to reach.
 */
nearpage_status nearpage_change_range(struct nearpage_change *change,
                                      const struct nearpage_tree *tree,
                                      const struct nearpage_range *range,
                                      struct nearpage_cursor **cursor);

/**
 * Sets the value of a key, and tells whether the key is new. `is_new` may be NULL.
 */
nearpage_status nearpage_change_insert(struct nearpage_change *change,
                                       const struct nearpage_tree *tree,
                                       struct nearpage_bytes key,
                                       struct nearpage_bytes value,
                                       bool *is_new);

/**
 * Overwrites a value from `offset` on, and logs only those bytes, or gives NEARPAGE_NOT_FOUND.
 */
nearpage_status nearpage_change_update(struct nearpage_change *change,
                                       const struct nearpage_tree *tree,
                                       struct nearpage_bytes key,
                                       size_t offset,
                                       struct nearpage_bytes bytes);

/**
 * Removes a key, or gives NEARPAGE_NOT_FOUND.
 */
nearpage_status nearpage_change_remove(struct nearpage_change *change,
                                       const struct nearpage_tree *tree,
                                       struct nearpage_bytes key);

/**
 * As nearpage_change_get(), for a row.
 */
nearpage_status nearpage_change_get_row(struct nearpage_change *change,
                                        const struct nearpage_heap *heap,
                                        uint64_t id,
                                        struct nearpage_bytes *row);

/**
 * As nearpage_change_range(), over all rows of a heap in the order of their ids.
 */
nearpage_status nearpage_change_scan(struct nearpage_change *change,
                                     const struct nearpage_heap *heap,
                                     struct nearpage_cursor **cursor);

/**
 * Adds `count` rows, and gives their ids in order unless `ids` is NULL. If the rows fill six pages or
 * more, those bypass the log.
 */
nearpage_status nearpage_change_insert_rows(struct nearpage_change *change,
                                            const struct nearpage_heap *heap,
                                            const struct nearpage_bytes *rows,
                                            size_t count,
                                            uint64_t *ids);

/**
 * As nearpage_change_update(), for a row.
 */
nearpage_status nearpage_change_update_row(struct nearpage_change *change,
                                           const struct nearpage_heap *heap,
                                           uint64_t id,
                                           size_t offset,
                                           struct nearpage_bytes bytes);

/**
 * Gives a row new contents of any length, or gives NEARPAGE_NOT_FOUND. It keeps its id.
 */
nearpage_status nearpage_change_replace_row(struct nearpage_change *change,
                                            const struct nearpage_heap *heap,
                                            uint64_t id,
                                            struct nearpage_bytes row);

/**
 * Removes a row, or gives NEARPAGE_NOT_FOUND. A later row may get its id.
 */
nearpage_status nearpage_change_remove_row(struct nearpage_change *change,
                                           const struct nearpage_heap *heap,
                                           uint64_t id);

/**
 * Shows a page to `visit`, once.
 */
nearpage_status nearpage_page_read(struct nearpage_worker *worker,
                                   const struct nearpage_relation *relation,
                                   uint64_t page,
                                   nearpage_page_fn visit,
                                   void *context);

/**
 * Shows the pages from `first` to before `end` to `visit`, and reads ahead as the strategy in the flags
 * says. It leaves out free pages, and stops at the relation's end, or when `visit` fails.
 */
nearpage_status nearpage_page_stream(struct nearpage_worker *worker,
                                     const struct nearpage_relation *relation,
                                     uint64_t first,
                                     uint64_t end,
                                     uint32_t flags,
                                     nearpage_page_fn visit,
                                     void *context);

/**
 * Copies `size` bytes of a page's payload from `offset` on, all from one moment. It takes no latch, so a
 * hit writes nothing that another core reads. It also gives the page's version, unless that is NULL.
 */
nearpage_status nearpage_page_peek(struct nearpage_worker *worker,
                                   const struct nearpage_relation *relation,
                                   uint64_t page,
                                   size_t offset,
                                   void *buffer,
                                   size_t size,
                                   uint64_t *version);

/**
 * Whether a page has stayed in the pool, unchanged, since a peek gave its version. That makes lock
 * coupling: peek at a parent and then at its child, and trust the child only if the parent is current.
 */
nearpage_status nearpage_page_is_current(const struct nearpage_worker *worker,
                                         const struct nearpage_relation *relation,
                                         uint64_t page,
                                         uint64_t version,
                                         bool *is_current);

/**
 * Starts to read pages that will be needed soon, and waits for none. It is a hint, and passes over pages
 * that do not exist.
 */
nearpage_status nearpage_page_prefetch(struct nearpage_worker *worker,
                                       const struct nearpage_relation *relation,
                                       const uint64_t *pages,
                                       size_t count);

/**
 * Brings a relation into the pool, up to as many pages as that holds. It tells how many, unless `pages`
 * is NULL.
 */
nearpage_status nearpage_relation_prewarm(struct nearpage_worker *worker,
                                          const struct nearpage_relation *relation,
                                          uint64_t *pages);

/**
 * As nearpage_page_peek(), in a change, whose own writes it sees. The change commits only if the page is
 * then still the same.
 */
nearpage_status nearpage_change_peek(struct nearpage_change *change,
                                     const struct nearpage_relation *relation,
                                     uint64_t page,
                                     size_t offset,
                                     void *buffer,
                                     size_t size);

/**
 * As nearpage_page_prefetch(), in a change.
 */
nearpage_status nearpage_change_prefetch(struct nearpage_change *change,
                                         const struct nearpage_relation *relation,
                                         const uint64_t *pages,
                                         size_t count);

/**
 * Latches a page until the change ends, and gives its payload unless that is NULL.
 *
 * The bytes are the page's own, aligned to 16, and show the change's writes. They last until the callback
 * returns or frees the page. Write them only through nearpage_change_write(), or the log misses the write.
 */
nearpage_status nearpage_change_latch(struct nearpage_change *change,
                                      const struct nearpage_relation *relation,
                                      uint64_t page,
                                      struct nearpage_bytes *payload);

/**
 * As nearpage_change_latch(), for page 0, which it first allocates if that does not exist, even if
 * several threads race for it. Call it before nearpage_change_allocate(), which would hand page 0 out.
 */
nearpage_status nearpage_change_latch_root(struct nearpage_change *change,
                                           const struct nearpage_relation *relation,
                                           struct nearpage_bytes *payload);

/**
 * Adds a page of zeros, which is the relation's lowest free one or else a new one, and latches it.
 */
nearpage_status nearpage_change_allocate(struct nearpage_change *change,
                                         const struct nearpage_relation *relation,
                                         uint64_t *page);

/**
 * Overwrites a page's payload from `offset` on, and first latches the page if need be. Bytes that do not
 * fit give NEARPAGE_OUT_OF_BOUNDS, and fail the change.
 *
 * The bytes may lie in that same payload. They then move as by memmove(), which mostly takes only 8 bytes
 * of log if it comes before the change's other writes to the page.
 */
nearpage_status nearpage_change_write(struct nearpage_change *change,
                                      const struct nearpage_relation *relation,
                                      uint64_t page,
                                      size_t offset,
                                      struct nearpage_bytes bytes);

/**
 * Frees a page without reading it. Once the change has committed, the page can be allocated again.
 */
nearpage_status nearpage_change_free(struct nearpage_change *change,
                                     const struct nearpage_relation *relation,
                                     uint64_t page);

/**
 * Gives the pages from `first` to before `end` a home, until the engine is closed. They then get their
 * frames there, whoever misses them. An `end` of UINT64_MAX covers pages that are yet to be allocated.
 *
 * The flags are NEARPAGE_ON_NODE, perhaps with NEARPAGE_ON_DRIVES, or NEARPAGE_SPREAD, or 0 for no home.
 * `node` counts only with the first.
 */
nearpage_status nearpage_relation_set_home(struct nearpage_engine *engine,
                                           const struct nearpage_relation *relation,
                                           uint64_t first,
                                           uint64_t end,
                                           uint32_t flags,
                                           uint32_t node);

/**
 * Moves the resident pages from `first` to before `end` to a node's frames, beside readers and writers,
 * and tells how many unless `moved` is NULL. It blocks the thread, also in a task.
 */
nearpage_status nearpage_page_move(struct nearpage_worker *worker,
                                   const struct nearpage_relation *relation,
                                   uint64_t first,
                                   uint64_t end,
                                   uint32_t node,
                                   uint64_t *moved);

/**
 * Tells whether a page "is_resident", its "node" if that is known, and its "device", as an index of the
 * list that nearpage_engine_describe() has. It does not read the page.
 */
nearpage_status nearpage_page_locate(const struct nearpage_engine *engine,
                                     const struct nearpage_relation *relation,
                                     uint64_t page,
                                     struct nearpage_report **report);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NEARPAGE_H */
