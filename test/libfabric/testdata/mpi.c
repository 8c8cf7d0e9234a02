// Checks point-to-point, collective and one-sided calls on four ranks.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (void)(fprintf(stderr, "rank %d, line %d: not so: %s\n", rank, __LINE__, #condition), MPI_Abort(WORLD, 1)))
#define WORLD MPI_COMM_WORLD

enum { ranks = 4, largest = 64 << 20 };
static int rank, left, right;

static int value(int from, int i)
{
	return from * 1000003 + i;
}

static int count_of(const MPI_Status *status, MPI_Datatype type)
{
	int n;
	MPI_Get_count(status, type, &n);
	return n;
}

static void sizes(int *out, int *in)
{
	MPI_Status status;
	for (int i = 0; i < largest / 4; i++)
		out[i] = value(rank, i);
	for (int size = 0; size <= largest; size = size ? 4 * size : 1) {
		memset(in, 0, (size_t)size);
		MPI_Sendrecv(out, size, MPI_BYTE, right, 1, in, largest, MPI_BYTE, left, 1, WORLD, &status);
		CHECK(count_of(&status, MPI_BYTE) == size && status.MPI_SOURCE == left);
		for (int i = 0; i < size / 4; i++)
			CHECK(in[i] == value(left, i));
	}
}

static void any_source(int *in)
{
	enum { each = 3000 };
	MPI_Status status;
	int next[ranks] = {0};
	for (int i = 0; i < each && rank > 0; i++)
		MPI_Send(&i, 1, MPI_INT, 0, 10 + rank, WORLD);
	for (int i = 0; i < each * (ranks - 1) && rank == 0; i++) {
		MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		CHECK(status.MPI_TAG == 10 + status.MPI_SOURCE && *in == next[status.MPI_SOURCE]++);
	}
	MPI_Barrier(WORLD);
}

static void probes(int *out, int *in)
{
	MPI_Request requests[2];
	MPI_Message message;
	MPI_Status status;
	int flag;
	MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &flag, &status);
	CHECK(!flag);
	MPI_Issend(out, 5, MPI_INT, right, 2, WORLD, &requests[0]);
	MPI_Isend(out, 500000, MPI_INT, right, 3, WORLD, &requests[1]);
	MPI_Probe(MPI_ANY_SOURCE, 3, WORLD, &status);
	CHECK(status.MPI_SOURCE == left && count_of(&status, MPI_INT) == 500000);
	MPI_Mprobe(left, 3, WORLD, &message, &status);
	MPI_Recv(in, 500000, MPI_INT, left, MPI_ANY_TAG, WORLD, &status);
	CHECK(status.MPI_TAG == 2 && count_of(&status, MPI_INT) == 5);
	in[499999] = 0;
	MPI_Mrecv(in, 500000, MPI_INT, &message, &status);
	CHECK(in[499999] == value(left, 499999));
	MPI_Wait(&requests[0], &status);
	MPI_Wait(&requests[1], &status);

	MPI_Irecv(in, 1, MPI_INT, left, 98, WORLD, &requests[0]);
	MPI_Cancel(&requests[0]);
	MPI_Wait(&requests[0], &status);
	MPI_Test_cancelled(&status, &flag);
	CHECK(flag);
	MPI_Barrier(WORLD);
}

static void truncation(int *out, int *in)
{
	MPI_Request request;
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (int n = 10; n <= 1000000; n *= 10) {
		int class;
		in[n / 2] = -1;
		MPI_Isend(out, n, MPI_INT, right, 4, WORLD, &request);
		MPI_Error_class(MPI_Recv(in, n / 2, MPI_INT, left, 4, WORLD, MPI_STATUS_IGNORE), &class);
		CHECK(class == MPI_ERR_TRUNCATE && in[n / 2] == -1 && MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void collectives(int *out, int *in)
{
	for (int n = 1; n <= 1 << 20; n <<= 5) {
		MPI_Allreduce(out, in, n, MPI_INT, MPI_SUM, WORLD);
		CHECK(in[n - 1] == value(6, 4 * (n - 1)));
		MPI_Alltoall(out, n, MPI_INT, in, n, MPI_INT, WORLD);
		CHECK(in[left * n + n - 1] == value(left, rank * n + n - 1));
		MPI_Allgather(out, n, MPI_INT, in, n, MPI_INT, WORLD);
		CHECK(in[right * n + n - 1] == value(right, n - 1));
		MPI_Bcast(rank == 2 ? out : in, n, MPI_INT, 2, WORLD);
		CHECK(rank == 2 || in[n - 1] == value(2, n - 1));
	}
}

static void one_sided(int *out, int *in)
{
	enum { n = 1 << 20, rounds = 200 };
	int *mine = calloc(n, sizeof *mine), one = 1, old, last = -1, won, winners, zero = 0;
	MPI_Win window;
	MPI_Win_create(mine, n * sizeof *mine, sizeof *mine, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(out + 2, n - 2, MPI_INT, right, 2, n - 2, MPI_INT, window);
	MPI_Win_fence(0, window);
	CHECK(mine[2] == value(left, 2) && mine[n - 1] == value(left, n - 1));
	MPI_Win_fence(0, window);
	MPI_Accumulate(out + 2, 5000, MPI_INT, right, 2, 5000, MPI_INT, MPI_SUM, window);
	MPI_Win_fence(0, window);
	MPI_Get(in, n, MPI_INT, right, 0, n, MPI_INT, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	CHECK(in[5001] == 2 * value(rank, 5001) && in[n - 1] == value(rank, n - 1));

	MPI_Win_lock_all(0, window);
	for (int i = 0; i < rounds; i++, last = old) {
		MPI_Fetch_and_op(&one, &old, MPI_INT, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		CHECK(old > last);
	}
	MPI_Compare_and_swap(&one, &zero, &old, MPI_INT, 1, 1, window);
	MPI_Win_unlock_all(window);
	won = old == 0;
	MPI_Allreduce(&won, &winners, 1, MPI_INT, MPI_SUM, WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	MPI_Get(&old, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
	MPI_Win_unlock(0, window);
	CHECK(winners == 1 && old == ranks * rounds);
	MPI_Win_free(&window);
	free(mine);
}

int main(int argc, char **argv)
{
	int size, *out = malloc(largest), *in = malloc(largest);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &size);
	CHECK(size == ranks);
	left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
	sizes(out, in);
	any_source(in);
	probes(out, in);
	truncation(out, in);
	collectives(out, in);
	one_sided(out, in);
	MPI_Finalize();
	printf("rank %d has passed\n", rank);
	return 0;
}
