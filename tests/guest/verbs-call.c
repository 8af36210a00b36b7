/* Makes one kind of verbs call on the first device.
 *
 *   verbs-call register N     tries N times to register 1 MiB, and prints how often that failed
 *   verbs-call ah ADDRESS     creates an address handle for that IPv4 address
 *   verbs-call dmabuf FD      registers that descriptor as a dma-buf
 *   verbs-call reject PORT    listens through rdma_cm, and rejects the first request
 *   verbs-call statuses       prints the name of every completion status
 */
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GID_INDEX = 1 };

static struct ibv_pd *open_pd(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
    if (!pd) errx(2, "no device");
    return pd;
}

static void register_memory(int times) {
    static char memory[1 << 20];
    struct ibv_pd *pd = open_pd();
    int failed = 0;
    while (times-- > 0) failed += !ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
    printf("%d\n", failed);
}

static void create_ah(const char *address) {
    struct ibv_ah_attr path = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}};
    path.grh.dgid.raw[10] = path.grh.dgid.raw[11] = 0xff;
    if (inet_pton(AF_INET, address, &path.grh.dgid.raw[12]) != 1) errx(2, "%s is no IPv4 address", address);
    if (!ibv_create_ah(open_pd(), &path)) err(1, "ibv_create_ah");
}

static void reject(int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct rdma_cm_id *listener, *request;
    if (rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP) || rdma_bind_addr(listener, (struct sockaddr *)&address) ||
        rdma_listen(listener, 1) || rdma_get_request(listener, &request) || rdma_reject(request, NULL, 0))
        err(2, "rejecting");
}

int main(int argc, char **argv) {
    if (argc == 3 && !strcmp(argv[1], "register")) {
        register_memory(atoi(argv[2]));
    } else if (argc == 3 && !strcmp(argv[1], "ah")) {
        create_ah(argv[2]);
    } else if (argc == 3 && !strcmp(argv[1], "dmabuf")) {
        if (!ibv_reg_dmabuf_mr(open_pd(), 0, 4096, 0, atoi(argv[2]), 0)) err(1, "ibv_reg_dmabuf_mr");
    } else if (argc == 3 && !strcmp(argv[1], "reject")) {
        reject(atoi(argv[2]));
    } else if (argc == 2 && !strcmp(argv[1], "statuses")) {
        for (int status = 0; status <= IBV_WC_GENERAL_ERR; status++) puts(ibv_wc_status_str(status));
    } else {
        errx(2, "usage: verbs-call register N | ah ADDRESS | dmabuf FD | reject PORT | statuses");
    }
    return 0;
}
