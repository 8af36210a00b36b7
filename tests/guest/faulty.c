/* One end of some RC connections that goes wrong on purpose, for faults that stock tools cannot cause.
 *
 *   faulty [options] FAULT [SERVER]      without SERVER it is the server
 *
 * FAULT: none, no-receive, wrong-rkey, wrong-lkey, short-buffer, small-cq or huge-qp. Give both ends the same.
 * -p PORT   of the TCP handshake        -r N  retry_cnt       -n N  rnr_retry      -q N  QPs
 * -g FILE   send only while it exists   -s    name failures through libibverbs, as most programs do
 * -x        exit at the first failure, instead of staying         -i N  GID index      -S    use an SRQ
 */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEPTH = 16, BURST = 12, MESSAGE = 64, MAX_QPS = 1024 };

struct card {
    union ibv_gid gid;
    uint64_t address;
    uint32_t rkey, qp_num;
};

static const char *fault;
static int gid_index = 1;
static char buffer[4096];
static struct ibv_mr *region;

static void need(bool holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(2);
    }
}

static bool is(const char *name) { return strcmp(fault, name) == 0; }

static bool is_missing(const char *file) { return file && access(file, F_OK) != 0; }

static int handshake_socket(const char *server, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (server) {
        inet_pton(AF_INET, server, &address.sin_addr);
        need(connect(fd, (struct sockaddr *)&address, sizeof address) == 0, "connect");
        return fd;
    }
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    need(bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 1) == 0, "listen");
    return accept(fd, NULL, NULL);
}

static void swap(int fd, void *own, void *other, ssize_t size) {
    need(send(fd, own, size, 0) == size && recv(fd, other, size, MSG_WAITALL) == size, "handshake");
}

static void connect_qp(struct ibv_qp *qp, const struct card *peer, int retries, int rnr_retries) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num,
        .max_dest_rd_atomic = 1, .max_rd_atomic = 1, .min_rnr_timer = 20,
        .timeout = 17, .retry_cnt = retries, .rnr_retry = rnr_retries,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = peer->gid, .sgid_index = gid_index, .hop_limit = 1}},
    };
    need(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER), "RTR");
    attr.qp_state = IBV_QPS_RTS;
    need(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC), "RTS");
}

static void post_receive(struct ibv_qp *qp, uint64_t id) {
    struct ibv_sge piece = {(uintptr_t)buffer, is("short-buffer") ? MESSAGE / 4 : MESSAGE, region->lkey};
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = &piece, .num_sge = 1}, *bad;
    need(!ibv_post_recv(qp, &request, &bad), "post_recv");
}

/* One call, so that all of them are queued before the first can fail. */
static void post_burst(struct ibv_qp *qp, uint64_t id, const struct card *peer) {
    struct ibv_sge piece = {(uintptr_t)buffer, MESSAGE, region->lkey + (is("wrong-lkey") ? 0x100 : 0)};
    struct ibv_send_wr requests[BURST], *bad;
    for (int i = 0; i < BURST; i++) {
        requests[i] = (struct ibv_send_wr){
            .wr_id = id, .next = i + 1 < BURST ? &requests[i + 1] : NULL, .sg_list = &piece, .num_sge = 1,
            .opcode = is("wrong-rkey") || is("none") ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
            .wr.rdma = {peer->address, peer->rkey + (is("wrong-rkey") ? 0x100 : 0)},
        };
    }
    need(!ibv_post_send(qp, requests, &bad), "post_send");
}

int main(int argc, char **argv) {
    int port = 18000, retries = 6, rnr_retries = 3, count = 1;
    bool names = false, exits = false, shares = false;
    const char *gate = NULL;
    for (int option; (option = getopt(argc, argv, "p:r:n:q:g:i:sxS")) != -1;) {
        if (option == 'p') port = atoi(optarg);
        if (option == 'r') retries = atoi(optarg);
        if (option == 'n') rnr_retries = atoi(optarg);
        if (option == 'q') count = atoi(optarg);
        if (option == 'g') gate = optarg;
        if (option == 'i') gid_index = atoi(optarg);
        if (option == 's') names = true;
        if (option == 'x') exits = true;
        if (option == 'S') shares = true;
    }
    need(optind < argc && count <= MAX_QPS, "usage");
    fault = argv[optind];
    const char *server = argv[optind + 1];
    const bool overruns = !server && is("small-cq");
    setlinebuf(stdout);

    struct ibv_device **devices = ibv_get_device_list(NULL);
    need(devices && devices[0], "no device");
    struct ibv_context *context = ibv_open_device(devices[0]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    const int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    region = ibv_reg_mr(pd, buffer, sizeof buffer, rights);
    struct ibv_cq *cq = ibv_create_cq(context, overruns ? 2 : count * DEPTH, NULL, NULL, 0);
    struct ibv_srq *srq = shares ? ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}) : NULL;
    need(region && cq && (srq || !shares), "set-up");

    static struct ibv_qp *qps[MAX_QPS];
    static struct card own[MAX_QPS], peers[MAX_QPS];
    for (int i = 0; i < count; i++) {
        struct ibv_qp_init_attr shape = {.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_RC, .cap = {DEPTH, DEPTH, is("huge-qp") ? 1000 : 1, 1, 0}};
        struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = rights};
        need((qps[i] = ibv_create_qp(pd, &shape)) != NULL, "create_qp");
        need(!ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), "INIT");
        own[i] = (struct card){.address = (uintptr_t)buffer, .rkey = region->rkey, .qp_num = qps[i]->qp_num};
        if (i == 0) need(!ibv_query_gid(context, 1, gid_index, &own[0].gid), "query_gid");
        own[i].gid = own[0].gid;
        for (int n = 0; !server && !is("no-receive") && !is("none") && n < DEPTH; n++) post_receive(qps[i], i);
    }
    int fd = handshake_socket(server, port);
    swap(fd, own, peers, count * sizeof *own);
    for (int i = 0; i < count; i++) connect_qp(qps[i], &peers[i], retries, rnr_retries);
    swap(fd, buffer, buffer, 1);
    printf("connected QP %u\n", qps[0]->qp_num);
    while (is_missing(gate)) usleep(20000);

    /* The client sends a burst on each QP. With no fault it does so again whenever all are done. */
    for (int outstanding = 0, rounds = 0, failed = 0;;) {
        if (server && !outstanding && !failed && (!rounds++ || is("none"))) {
            if (is_missing(gate)) puts("paused");
            while (is_missing(gate)) usleep(20000);
            for (int i = 0; i < count; i++) post_burst(qps[i], i, &peers[i]);
            outstanding = count * BURST;
            if (rounds == 2) puts("sending");
        }
        struct ibv_wc done[DEPTH];
        int polled = overruns ? 0 : ibv_poll_cq(cq, DEPTH, done);
        for (int i = 0; i < polled; i++, outstanding--) {
            if (done[i].status != IBV_WC_SUCCESS && !failed++) {
                printf("failed %d %s\n", done[i].status, names ? ibv_wc_status_str(done[i].status) : "");
                if (exits) return 1;
            }
        }
        if (failed && polled > 0 && server && !outstanding) printf("drained %d\n", failed);
        if (polled <= 0) usleep(100000);
    }
}
