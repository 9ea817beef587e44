/* The library behind `ciq capture`. Unless a comment says otherwise, the lock is held. */
#pragma once
#include <stdio.h>

#include "../common/common.h"

enum { MAX_SHAPES = 64, NAME_BYTES = 64 };

/* A kernel's launches with one shape. The last tally takes all the shapes that find no room. */
typedef struct {
    Shape shape;
    uint64_t launches;
    double first_seconds; /* The first one timed. It is often slow, so it is kept apart. */
    double seconds,
        weight; /* Of the others that were timed, each weighted by those it stands for. */
    uint64_t last_timed, next_timed, next_offer;
} Tally;

/* A kernel's file, which is mapped so that it outlives a kill. records.py reads it. */
typedef struct {
    char file[NAME_BYTES], image[NAME_BYTES], library[NAME_BYTES];
    uint32_t arch, parameter_count, parameter_bytes, shape_count;
    Tally tallies[MAX_SHAPES];
    /* The parameters' layout, the first launch's bytes, the bits that have varied, and the name. */
    unsigned char rest[];
} Record;

struct Image {
    struct Image *next;
    char file[NAME_BYTES];    /* Empty if it could not be kept. */
    char library[NAME_BYTES]; /* The NVIDIA library that it belongs to, if any. */
};

struct State {
    Record *record; /* NULL if it could not be made. */
    bool declined;  /* ciq wants none of its launches. */
};

/* folder.c */
bool is_recording(void); /* Needs no lock. */
int create_file(char name[NAME_BYTES], const char *suffix);
bool keep_file(char name[NAME_BYTES], const char *suffix, const void *bytes, size_t size);

/* images.c */
void name_nvidia_library(char name[NAME_BYTES], const void *address);

/* jobs.c */
typedef struct Job {
    struct Job *next;
    void *handle, *twin;
    FILE *fields;
    char *bytes;
    size_t size;
} Job;
Job *begin_job(void *handle, const void *caller);
Job *job_of(void *handle);
void put_field(Job *job, const char *key, const void *bytes, size_t size);
void put_output(Job *job, const char *key, void *handle, const void *from, const char *getter);
void end_job(Job *job, bool keep);

/* records.c */
Tally *tally_of(Kernel *kernel, const Launch *launch);
void note_parameters(const Kernel *kernel, const unsigned char *bytes);

/* timing.c */
typedef struct Timer Timer;
Timer *start_timer(const Kernel *kernel, Tally *tally, CUstream stream);
void stop_timer(Timer *timer, CUstream stream, bool launched);
bool wait_for_gpu(CUstream stream);
void forget_timers(void);

/* saving.c */
bool offer(const Kernel *kernel, Tally *tally, const Launch *launch, CUresult *result);

/* record.c, without the lock */
CUresult record_launch(const Launch *launch, bool always_timed);

/* graphs.c */
void forget_graphs(void);
