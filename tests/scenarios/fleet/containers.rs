//! The container image under podman, and the DaemonSet against Kubernetes' schema.

use std::fs;
use std::path::Path;

use lab::{Apt, Lab, SERVER, Watch, host, tools};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{failed_hooks, packaging};

/// Builds the Containerfile into an archive, with no registry: mmdebstrap makes the base image, and the
/// binaries of `cargo install` stand for the first stage.
fn build_image(archive: &Path) {
    const SCRIPT: &str = r#"
        trap 'rm -rf "$PWD"/*' EXIT
        buildah() { command buildah --root "$PWD/store" --runroot "$PWD/run" --storage-driver vfs "$@"; }
        mmdebstrap --quiet --variant=apt --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' bookworm base.tar "$1"
        base=$(buildah from scratch); buildah add --quiet "$base" base.tar; buildah commit --quiet "$base" docker.io/library/debian:bookworm-slim
        mkdir -p stage/built; cp -r "$2/bin" stage/built
        buildah build --isolation chroot --pull=never --build-context build=stage --file "$3" --tag rdmatrace stage
        buildah push --quiet --disable-compression rdmatrace "docker-archive:$4:localhost/rdmatrace"; chmod a+r "$4""#;
    let scratch = tempfile::tempdir().unwrap();
    let mut bash = host::as_root("bash");
    bash.args(["-ec", SCRIPT, "build-image", &Apt::source("bookworm")]);
    bash.args([&host::target().join("installed"), &packaging("Containerfile"), archive]);
    host::run(bash.current_dir(scratch.path())).unwrap();
}

#[test]
fn the_image_names_a_fault_of_another_container() {
    let (client, _server) = Lab::pair();
    build_image(&client.lab.share().join("image.tar"));
    let podman = "podman --cgroup-manager cgroupfs --events-backend none";
    let load = client.spawn(&format!("{podman} load --input /share/image.tar"));
    assert_eq!(load.wait(), 0);
    let watch = Watch::of(client.spawn(&format!(
        "exec {podman} run --privileged --pid=host --network=host --read-only \
         -v /sys/kernel/tracing:/sys/kernel/tracing:ro -v /sys/kernel/debug:/sys/kernel/debug:ro rdmatrace"
    )));
    // The guest's rping needs the guest's libraries.
    let rping = client.run(&format!(
        "{podman} run --cidfile /tmp/id --network=host --device /dev/infiniband -v /usr:/usr:ro \
         --entrypoint /usr/bin/rping rdmatrace -c -a {SERVER} -p 7999 -C 1"
    ));
    assert!(rping.stderr.contains("REJECTED"), "{rping:#?}");
    let owner = json!({"comm": "rping", "container": client.sh("cat /tmp/id")});
    watch.wait_for(json!({"type": "incident.opened"}));
    watch.stop_with_one(json!({"cause": "no-listener", "owner": owner, "peer": {"addr": SERVER}}));
    assert_eq!(failed_hooks(&watch.lines()), [&Value::Null; 0]);
}

/// Refuses unknown fields, as the API server does.
fn close_objects(schema: &mut Value) {
    if schema["properties"].is_object() {
        schema["additionalProperties"] = json!(false);
    }
}

#[test]
fn the_daemonset_fits_the_schema_of_kubernetes() {
    let validate = |object: &Value| {
        let (file, group) = match object["apiVersion"].as_str() {
            Some("v1") => ("api__v1_openapi.json", "core"),
            _ => ("apis__apps__v1_openapi.json", "apps"),
        };
        let text = fs::read(tools::kubernetes_schemas().unwrap().join(file)).unwrap();
        let mut document: Value = serde_json::from_slice(&text).unwrap();
        let types = document["components"]["schemas"].as_object_mut().unwrap();
        types.values_mut().for_each(close_objects);
        // The document gives only one of its two forms.
        types["io.k8s.apimachinery.pkg.util.intstr.IntOrString"] =
            json!({"type": ["string", "integer"]});
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        compiler.add_resource("openapi.json", document).unwrap();
        let kind = object["kind"].as_str().unwrap();
        let schema = compiler.compile(
            &format!("openapi.json#/components/schemas/io.k8s.api.{group}.v1.{kind}"),
            &mut schemas,
        );
        schemas.validate(object, schema.unwrap()).map_err(|error| format!("{error:#}"))
    };
    let text = fs::read_to_string(packaging("daemonset.yaml")).unwrap();
    let documents = serde_norway::Deserializer::from_str(&text);
    let mut objects =
        Vec::from_iter(documents.map(|document| Value::deserialize(document).unwrap()));
    assert_eq!(Vec::from_iter(objects.iter().map(validate)), [Ok(()), Ok(())]);
    objects[1]["spec"]["template"]["spec"]["hostPid"] = json!(true);
    assert!(validate(&objects[1]).unwrap_err().contains("hostPid"));
}
