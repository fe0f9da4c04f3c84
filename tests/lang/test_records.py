from typing import NamedTuple

import numpy as np
import pytest
import support

import caulk as ck

PARTICLE = np.dtype(
    [
        ("alive", "?"),
        ("position", "f4", 3),
        ("kind", "i2"),
        ("velocity", "f4", 3),
        ("mass", "f4"),
        ("id", "i8"),
    ]
)


def particles(count):
    made, generator = np.zeros(count, PARTICLE), np.random.default_rng(0)
    for name in PARTICLE.names:
        made[name] = generator.integers(0, 4, made[name].shape)
    return made


@ck.func
def kick(particle, force):
    particle.velocity += force * particle.mass


@ck.kernel
def advance(p, momentum):
    i = ck.global_id(0)
    if p[i].alive:
        kick(p[i], ck.vector(0, -1, 0))
        p[i].position += p[i].velocity
        p[i].position.z = p["kind"][i]
        p[i].velocity[0] *= 2
        ck.atomic_add(momentum.velocity, 0, p[i].velocity)
    p[i].alive, p.id[i] = p[i].position.y > 0, p[i].id << 40
    p[i].kind -= 1


def advanced(p):
    p, live = p.copy(), p["alive"].copy()
    p["velocity"][live, 1] -= p["mass"][live]
    p["position"][live] += p["velocity"][live]
    p["position"][live, 2] = p["kind"][live]
    p["velocity"][live, 0] *= 2
    p["alive"], p["id"], p["kind"] = p["position"][:, 1] > 0, p["id"] << 40, p["kind"] - 1
    return p, p["velocity"][live].sum(0)


def test_fields_are_read_and_written(device):
    given, momentum = particles(33), np.zeros(1, PARTICLE)
    expected, total = advanced(given)
    advance.over(33, device=device)(given, momentum)
    assert (given == expected).all()
    assert momentum["velocity"].tolist() == [total.tolist()]


def test_records_stay_on_a_device_and_have_views(any_device):
    host = particles(9)
    p = any_device.array(host)
    advance.over(4)(p[1::2], any_device.zeros(1, PARTICLE))
    host[1::2] = advanced(host[1::2])[0]
    p["mass"] *= 2
    host["mass"] *= 2
    p[:4:2] = host[:4:2] = host[5:7]
    assert (p.numpy() == host).all() and (p[::-2].numpy() == host[::-2]).all()
    assert ck.ops.sum(p["position"], axis=0).tolist() == host["position"].sum(0).tolist()
    with pytest.raises(ValueError, match="no field 'charge'"):
        p["charge"]


class Pose(NamedTuple):
    turn: ck.Matrix
    phase: complex


def test_records_nest_and_are_copied_whole(native):
    @ck.kernel
    def reverse(bodies):
        i = ck.global_id(0)
        mine = bodies[0, i].copy()
        bodies[0, i] = bodies[1, i]
        bodies[1, i] = mine._replace(size=mine.size + 1)
        bodies[1, i].pose = Pose(bodies[1, i].pose.turn.T, bodies[0, i].pose.phase * 1j)
        bodies[0, i].pose.turn[1, 0] = bodies[0, i].size

    bodies = np.zeros((2, 3), [("size", "u1"), ("pose", [("phase", "c8"), ("turn", "f4", (2, 2))])])
    bodies["size"], bodies["pose"]["phase"] = [[1], [5]], [[1], [2 + 1j]]
    bodies["pose"]["turn"] = np.arange(24).reshape(2, 3, 2, 2)
    expected = bodies[::-1].copy()
    expected["size"][1], expected["pose"]["phase"][1] = 2, 2j - 1
    expected["pose"]["turn"][1] = bodies["pose"]["turn"][0].mT
    expected["pose"]["turn"][0, :, 1, 0] = 5
    reverse.over(3, device=native)(bodies)
    assert (bodies == expected).all()


def test_records_that_overlap_or_share_a_binding():
    @ck.kernel
    def shift(to, sources):
        for each in sources:
            to[0].mass += each[1].position.y

    dtype = np.dtype([("position", "f4", 2), ("mass", "f4")])
    device = ck.device(support.require_device(support.SOFTWARE["lavapipe"]), "minimal")
    host = np.arange(60, dtype="f4").view(dtype)
    shift.over(1, device=device)(host[1:], (host[2:], *(device.array(host)[at:] for at in range(12))))
    assert host["mass"][1] == 5 + 10 + sum(3 * at + 4 for at in range(12))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("p[0].charge = 1", "no field 'charge'"),
        ("p[0].mass = p[0].charge", "no field 'charge'"),
        ("p[0].mass = p[0] + 1", "a number is needed here, not a record"),
        ("p[0].mass = p[0].velocity", "one element cannot hold a vector of 3"),
        ("p[0] = 1, 2", "a record of 6 field"),
        ("p[0].pose = 1", "no field 'pose'"),
        ("p.mass = 1", "0 index"),
        ("ck.atomic_add(p, 0, 1)", "one field of a record"),
        ("ck.shared(2, p.dtype)", "Caulk has no"),
    ],
)
def test_mistakes_are_refused(check, statement, message):
    with pytest.raises(ck.CompileError, match=message):
        support.define(f"@ck.kernel\ndef run(p):\n    {statement}\n")["run"].over(1, device=check)(
            particles(2)
        )


def test_one_of_numpys_records_is_an_argument(check):
    @ck.kernel
    def fill(p, model):
        p[ck.global_id(0)] = model._replace(velocity=model.position * model.mass)

    model, p = particles(2)[1], np.zeros(2, PARTICLE)
    fill.over(2, device=check)(p, model)
    model["velocity"] = model["position"] * model["mass"]
    assert (p == model).all()


def test_ops_makes_records_but_computes_with_their_fields(check):
    made = ck.ops.asarray([(1, 2.5)], dtype=[("count", "i4"), ("mass", "f4")], device=check)
    assert (made.tolist(), ck.ops.zeros_like(made).tolist()) == ([(1, 2.5)], [(0, 0)])
    with pytest.raises(TypeError, match=r"take a field, as in a\['count'\]"):
        ck.jit(ck.ops.sum)(made)


def test_a_field_that_no_device_holds_is_refused(check):
    with pytest.raises(TypeError, match="Caulk has no <U4 type"):
        check.zeros(2, [("name", "U4")])
