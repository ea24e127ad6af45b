/* The scenes `lookup` and `transaction` of access/benches/paths, through the shared library, for
 * .ci/instructions to hold against them. It has the same tree and settings, and counts in the same way:
 * callgrind collects inside counted() alone, and a line of output names each dump. */
#include <endian.h>
#include <nearpage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RECORDS = 100000, WORDS = 15, COUNTER = WORDS - 1, OPERATIONS = 4096, BATCH = 16 };
/* A buffer may still grow in the first several turns, which adds 30 instructions to each transaction. */
enum { WARMING_TURNS = 16 };

typedef struct {
    uint32_t number, word;
} Pick;

/* Does the work for each pick, and returns the sum of the words that it has read. */
typedef uint64_t Way(const Pick *picks);

static nearpage_engine *engine;
static nearpage_worker *worker;
static nearpage_tree *tree;

static void must(nearpage_status status) {
    if (status == NEARPAGE_OK) return;
    fprintf(stderr, "error: %s\n", nearpage_message(status));
    exit(1);
}

static uint64_t content(uint32_t number, uint32_t word) { return (uint64_t)number << 32 | word; }

static uint64_t word_of(nearpage_bytes value, uint32_t word) {
    uint64_t read;
    if (value.size < (word + 1) * sizeof read) abort();
    memcpy(&read, (const char *)value.data + word * sizeof read, sizeof read);
    return read;
}

static uint64_t single(const Pick *picks) {
    uint64_t sum = 0;
    for (const Pick *pick = picks; pick < picks + OPERATIONS; pick++) {
        const uint64_t key = htobe64(pick->number);
        nearpage_bytes value;
        must(nearpage_tree_get(worker, tree, (nearpage_bytes){&key, sizeof key}, &value));
        sum += word_of(value, pick->word);
    }
    return sum;
}

static uint64_t batch(const Pick *picks) {
    uint64_t sum = 0, numbers[BATCH];
    nearpage_bytes keys[BATCH], values[BATCH];
    for (const Pick *first = picks; first < picks + OPERATIONS; first += BATCH) {
        for (int i = 0; i < BATCH; i++) {
            numbers[i] = htobe64(first[i].number);
            keys[i] = (nearpage_bytes){&numbers[i], sizeof numbers[i]};
        }
        must(nearpage_tree_get_many(worker, tree, keys, BATCH, values));
        for (int i = 0; i < BATCH; i++) sum += word_of(values[i], first[i].word);
    }
    return sum;
}

typedef struct {
    Pick pick;
    uint64_t read;
} Work;

static inline nearpage_status count(void *context, nearpage_tx *tx) {
    Work *work = context;
    const uint64_t number = htobe64(work->pick.number);
    nearpage_bytes key = {&number, sizeof number}, value;
    must(nearpage_tx_get(tx, tree, key, &value));
    work->read = word_of(value, work->pick.word);
    const uint64_t counter = word_of(value, COUNTER) + 1;
    return nearpage_tx_update(tx, tree, key, COUNTER * sizeof counter,
                              (nearpage_bytes){&counter, sizeof counter});
}

static uint64_t begin(const Pick *picks) {
    uint64_t sum = 0;
    for (const Pick *pick = picks; pick < picks + OPERATIONS; pick++) {
        Work work = {*pick, 0};
        nearpage_tx *tx;
        nearpage_commit commit;
        must(nearpage_tx_begin(worker, &tx));
        must(count(&work, tx));
        must(nearpage_tx_commit(tx, &commit));
        sum += work.read;
    }
    return sum;
}

static uint64_t run(const Pick *picks) {
    uint64_t sum = 0;
    for (const Pick *pick = picks; pick < picks + OPERATIONS; pick++) {
        Work work = {*pick, 0};
        nearpage_commit commit;
        must(nearpage_tx_run(worker, count, &work, &commit));
        sum += work.read;
    }
    return sum;
}

__attribute__((noinline)) uint64_t counted(Way *volatile way, const Pick *picks) {
    /* Not a tail call, which callgrind might take for a return. */
    volatile uint64_t sum = way(picks);
    return sum;
}

static void measure(const char *name, Way *way) {
    static Pick picks[OPERATIONS];
    uint64_t expected = 0;
    for (Pick *pick = picks; pick < picks + OPERATIONS; pick++) {
        pick->number = (uint32_t)(random() % RECORDS);
        pick->word = (uint32_t)(random() % COUNTER);
        expected += content(pick->number, pick->word);
    }
    for (int turn = 0; turn < WARMING_TURNS; turn++) {
        way(picks);
        must(nearpage_engine_sync(engine));
    }
    if (counted(way, picks) != expected) {
        fprintf(stderr, "error: %s read wrong data\n", name);
        exit(1);
    }
    printf("%s %d\n", name, OPERATIONS);
}

static void load(void) {
    static uint64_t keys[RECORDS], values[RECORDS][WORDS];
    static nearpage_entry entries[RECORDS];
    for (uint32_t number = 0; number < RECORDS; number++) {
        keys[number] = htobe64(number);
        for (uint32_t word = 0; word < WORDS; word++) values[number][word] = content(number, word);
        entries[number] = (nearpage_entry){{&keys[number], sizeof *keys}, {values[number], sizeof *values}};
    }
    must(nearpage_tree_load(worker, tree, entries, RECORDS, NULL));
    must(nearpage_engine_checkpoint(engine));
    must(nearpage_relation_prewarm(worker, nearpage_tree_relation(tree), NULL));
}

int main(void) {
    nearpage_options *options;
    must(nearpage_options_open(&options));
    must(nearpage_options_set(options, "io", "memory"));
    must(nearpage_options_set(options, "memory", "small"));
    must(nearpage_options_set_number(options, "pool_size", RECORDS * 144 / 8 * 9 + (16 << 20)));
    must(nearpage_options_set_number(options, "cleaners", 0));
    must(nearpage_options_set_number(options, "workers", 1));
    must(nearpage_engine_open(options, &engine));
    must(nearpage_worker_open(engine, NEARPAGE_PINNED, &worker));
    must(nearpage_tree_open(engine, "tree", NEARPAGE_CREATE, &tree));
    load();
    srandom(1);
    measure("lookup.single", single);
    measure("lookup.batch", batch);
    measure("transaction.begin", begin);
    measure("transaction.run", run);
    must(nearpage_engine_close(engine));
    return 0;
}
