//! I10: showing and hiding by hand.

use hecsync::{Interest, ServerSettings, Viewpoint, Visibility};

use super::game::{self, Position};
use super::table::each_mode;

#[test]
fn i10_per_connection_beats_for_all_which_beats_policy() {
    each_mode(|case| {
        let interest = Interest::new().distance_2d(10.0, |p: &Position| [p.0, p.1]);
        let mut t = case.table_with(
            game::protocol(),
            ServerSettings::default().interest(interest),
        );
        let (chosen, other) = (t.join(), t.join());
        for id in [t.connection(chosen), t.connection(other)] {
            t.server
                .set_viewpoints(id, [Viewpoint::at([0.0; 3])])
                .unwrap();
        }
        let entities =
            [(true, 1.0), (false, 500.0)].map(|(near, x)| (near, t.spawn((Position(x, 0.0),))));
        let settings = [
            (Visibility::Shown, Some(true)),
            (Visibility::Hidden, Some(false)),
            (Visibility::ByPolicy, None),
        ];
        for ((all, for_all), (one, for_one)) in settings
            .into_iter()
            .flat_map(|all| settings.map(|one| (all, one)))
        {
            for (_, entity) in entities {
                server!(t.set_visibility(entity, all)).unwrap();
                t.show(entity, chosen, one);
            }
            t.rest();
            for (near, entity) in entities {
                assert_eq!(t.sees(chosen, entity), for_one.or(for_all).unwrap_or(near));
                assert_eq!(t.sees(other, entity), for_all.unwrap_or(near));
            }
        }
    });
}
